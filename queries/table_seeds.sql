-- One row per planned cell of each table. A cell succeeds if it completed and every success check holds.
-- A table without such checks requires only that each of its metrics was reported and is finite.
with failed_checks as (
    select freeze_id, table_name, key, min(run_id) as run_id,
        list(distinct expression order by expression) as expressions,
        min(term_index) as term_index, arg_min(coalesce(label, expression), term_index) as label
    from (
        select freeze_id, table_name, key, run_id, term_index, expression, label
        from table_checks
        where not passed and not is_first_version
        union all
        select freeze_id, table_name, key, run_id, term_index, expression, label
        from table_values
        join table_plans using (freeze_id, table_name)
        where len(success) = 0 and role = 'column' and not coalesce(isfinite(value), false)
    )
    group by freeze_id, table_name, key
),
upstream_failures as (
    select u.freeze_id, u.key, arg_min(c.stage, c.position) as stage
    from cell_upstream as u
    join planned_cells as c on c.freeze_id = u.freeze_id and c.key = u.upstream
    where c.kind = 'stage' and c.status = 'failed'
    group by u.freeze_id, u.key
)
select
    t.freeze_id, t.study, t.version, t.is_current, t.table_name, t.table_kind, t.needed,
    c.position, c.key, c.label, c.condition, c.task, c.seed, c.status, c.reason,
    m.condition_label, m.task_label, m.is_diagnostic, m.demoted_because, m.sort_key,
    -- If two sites ran the cell, prefer the run that did not pass a check.
    coalesce(failed_checks.run_id, c.run_id) as run_id,
    c.status = 'completed' and failed_checks.key is null as succeeded,
    coalesce(failed_checks.expressions, []) as missed,
    case c.status
        when 'completed' then failed_checks.label
        when 'failed' then coalesce(upstream_failures.stage, c.stage) || ' failed'
        else 'unfinished'
    end as first_failure,
    failed_checks.term_index as first_failure_index
from table_plans as t
join table_members as m on m.freeze_id = t.freeze_id and m.table_name = t.table_name
join planned_cells as c on c.freeze_id = t.freeze_id and c.key = m.key
left join failed_checks
    on failed_checks.freeze_id = t.freeze_id and failed_checks.table_name = t.table_name and failed_checks.key = c.key
left join upstream_failures on upstream_failures.freeze_id = t.freeze_id and upstream_failures.key = c.key
