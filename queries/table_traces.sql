-- One row per row of a current table and cell that it depends on, directly or transitively: the effective run,
-- its input files (`used`) and output files (`made`), and each check with its measured value.
with dependencies as (
    select distinct s.table_name, s.condition as row_condition, s.task as row_task,
        c.* replace (case when c.key = s.key then s.run_id else c.run_id end as run_id)
    from table_seeds as s
    join (
        select freeze_id, key, upstream from cell_upstream
        union all
        select freeze_id, key, key from grid_cells
    ) as u using (freeze_id, key)
    join planned_cells as c on c.freeze_id = u.freeze_id and c.key = u.upstream
    where s.is_current
),
run_artifacts as (
    select
        run_id,
        list({'name': name, 'blake3': blake3} order by name, blake3) filter (where role = 'input') as used,
        list({'name': name, 'blake3': blake3} order by name, blake3) filter (where role = 'output') as made
    from artifacts
    where name is not null
    group by run_id
),
run_checks as (
    select run_id, list({'expression': expression, 'value': value, 'passed': passed} order by expression) as checks
    from checks
    group by run_id
)
select
    b.freeze_id, b.table_name, b.row_condition as condition, b.row_task as task, b.seed, b.position,
    b.label, b.stage, b.kind, b.status, run_id, a.source_hash,
    coalesce(used, []) as used, coalesce(made, []) as made, coalesce(run_checks.checks, []) as checks
from dependencies as b
left join attempts as a using (run_id)
left join run_artifacts using (run_id)
left join run_checks using (run_id)
