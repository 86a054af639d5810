-- One row per score of each imported file that no later import with the same name has replaced.
-- `place` is the 1-based index of the metric in the file.
with imports as (
    select stream as source_id, time, unnest(from_json(payload, '{
        "name": "varchar", "file": "varchar", "blake3": "varchar", "supersedes": ["varchar"],
        "blobs": {"scores": "varchar"}
    }'))
    from raw_events
    where kind = 'scores'
),
latest as (
    select *, count(*) over (partition by name) as version
    from imports
    qualify row_number() over (
        partition by name order by source_id in (select unnest(supersedes) from imports), time desc, source_id
    ) = 1
),
parsed as (
    select source_id, name, version, file, blake3, unnest(from_json(content, '{
        "conditions": ["varchar"], "tasks": ["varchar"], "seeds": ["varchar"],
        "metrics": [{"name": "varchar", "better": "varchar", "values": ["double"]}]
    }'))
    from latest
    join scores_blobs on scores_blobs.hash = latest.blobs.scores
),
by_metric as (
    select * exclude (metrics), unnest(metrics) as metric, generate_subscripts(metrics, 1) as place from parsed
)
select
    source_id, name, version, file, blake3, place, metric.name as metric, metric.better,
    unnest(conditions) as condition, unnest(tasks) as task, unnest(seeds) as seed, unnest(metric.values) as value,
    generate_subscripts(conditions, 1) as position
from by_metric
where metric.name is not null
