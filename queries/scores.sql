-- One row per planned score, of a current table's columns or an imported file. `value` is NULL unless it is finite.
-- `direction` is 1 if higher is better, -1 if lower is better, and otherwise NULL.
with all_scores as (
    select
        m.freeze_id as source_id, m.table_name, m.term_index as metric_index, m.expression as metric, m.better,
        m.condition, r.condition_label, r.demoted_because, r.is_diagnostic, m.task, r.position,
        unnest(m.per_seed) as value
    from table_metrics as m
    join table_rows as r
        on r.freeze_id = m.freeze_id and r.table_name = m.table_name
        and r.condition is not distinct from m.condition and r.task is not distinct from m.task
    where m.is_current
    union all by name
    select
        source_id, metric as table_name, place as metric_index, metric, better,
        condition, condition as condition_label, false as is_diagnostic, task, position, value
    from imported_scores
)
select
    * exclude (better) replace (case when isfinite(value) then value end as value, coalesce(task, '') as task),
    case better when 'higher' then 1 when 'lower' then -1 end as direction
from all_scores
