-- One row per run, with the columns that link it to a study's cell.
with starts as (
    select stream as run_id, make_timestamp(time) as started, unnest(from_json(payload, '{
        "name": "varchar", "origin": "varchar", "shelf": "varchar", "study": "varchar", "version": "integer",
        "stage": "varchar", "kind": "varchar", "condition": "varchar", "task": "varchar", "seed": "bigint",
        "key": "varchar", "attempt": "integer", "source_hash": "varchar", "folder": "varchar",
        "facets": "map(varchar, varchar)", "took": "map(varchar, varchar)",
        "freeze": "varchar", "exploratory": "boolean",
        "blobs": {"config": "varchar", "snapshot": "varchar"}
    }'))
    from raw_events
    where kind = 'start'
),
ends as (
    select
        stream as run_id,
        case when hash is not null then make_timestamp(time) end as ended,
        unnest(from_json(payload, '{"status": "varchar", "exit_code": "integer", "reason": "varchar"}'))
    from raw_events
    where kind = 'end'
),
-- A command that joins a run may report a config. It is used only if the runner recorded none.
reported_configs as (
    select
        stream as run_id,
        arg_min(payload ->> '$.blobs.config', seq) as config_hash,
        arg_min((payload ->> 'seed')::bigint, seq) as seed
    from raw_events
    where kind = 'config'
    group by stream
),
retries as (
    select
        payload ->> 'run' as run_id,
        min(payload ->> 'reason') as retry_reason,
        min((payload ->> 'version')::integer) as retry_version
    from raw_events
    where kind = 'retry'
    group by all
)
select
    starts.* exclude (blobs, shelf, folder, facets, took) replace (
        case when starts.study is null then coalesce(starts.seed, reported_configs.seed) else starts.seed end as seed
    ),
    starts.shelf as partition_id,
    starts.folder as run_directory,
    starts.facets as environment_hashes,
    starts.took as upstream_hashes,
    case
        when run_id in (select run_id from superseded) then 'superseded'
        else coalesce(ends.status, 'running')
    end as status,
    ends.exit_code,
    ends.reason,
    ends.ended,
    coalesce(starts.blobs.config, reported_configs.config_hash) as config_hash,
    starts.blobs.snapshot as snapshot,
    retries.retry_reason,
    retries.retry_version
from starts
left join ends using (run_id)
left join reported_configs using (run_id)
left join retries using (run_id)
