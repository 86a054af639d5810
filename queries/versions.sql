-- One row per version of a study: its last freeze. A conflicting freeze from another site gets a row too.
with freeze_events as (
    select unnest(from_json(payload, '{
        "freeze": "varchar", "shelf": "varchar", "study": "varchar", "version": "integer", "depth": "integer",
        "parents": ["varchar"], "reason": "varchar", "commands": "varchar", "store": "varchar",
        "blobs": {"grid": "varchar"}
    }'))
    from raw_events
    where kind = 'freeze'
),
freezes as (
    select
        "freeze" as freeze_id, shelf as partition_id, study, version, depth, parents, reason, commands,
        min(blobs.grid) as grid,
        bool_or(store in (select id from local_store)) as is_local
    from freeze_events
    group by all
),
-- Only a new version replaces a locked freeze: another site may have continued editing without seeing its runs.
locked as (
    select distinct "freeze" as freeze_id
    from attempts
    where kind = 'stage' and status != 'aborted' and exploratory is not true
),
children as (
    from (select unnest(parents) as freeze_id, version from freezes)
    anti join (from freezes semi join locked using (freeze_id)) using (freeze_id, version)
),
ranked as (
    select
        *,
        row_number() over (partition by partition_id order by is_tip desc, is_local desc, depth desc, freeze_id) = 1
            as is_current
    from (select *, freeze_id not in (select freeze_id from children) as is_tip from freezes)
)
select freeze_id, partition_id, study, version, reason, commands, grid, is_tip, is_current
from ranked
anti join children using (freeze_id, version)
