-- One row per planned cell of each study's current version, run or not. If two sites ran a cell, `run_id`
-- prefers a run that failed or that did not pass a table's check.
with unsuccessful_runs as (
    select freeze_id, key, min(run_id) as run_id
    from table_seeds
    where status = 'completed' and not succeeded
    group by all
)
select
    study, version, stage, condition, task, seed, status, attempts,
    coalesce(unsuccessful_runs.run_id, c.run_id) as run_id, kind, reason
from planned_cells as c
left join unsuccessful_runs using (freeze_id, key)
where is_current
order by study, position
