-- One row per table of a later version: the corresponding table of version 1, and whether its rule has changed.
-- Tables are matched by name, and otherwise by stage, so that renaming a table cannot hide a changed threshold.
with rules as (
    select *,
        -- Whenever `x` has a value, `last(x)` has the same value, so the two are normalized to one form.
        list_sort([
            replace(
                concat(item -> 'left', item ->> 'operator', item -> 'right'), '"aggregate":"last"', '"aggregate":null'
            )
            for item in success
        ]) as thresholds,
        case when len(success) = 0 then [item ->> 'metric' for item in metrics] else [] end as required_metrics
    from table_plans
)
select
    t.freeze_id, t.is_current, t.table_name, f.freeze_id as first_freeze_id, f.table_name as first_table_name,
    f.success as first_success,
    coalesce(f.thresholds != t.thresholds, false) as has_changed_checks,
    f.freeze_id is null or has_changed_checks or f.needed is distinct from t.needed
        or f.stage is distinct from t.stage or f.query is distinct from t.query
        or not list_has_all(t.required_metrics, f.required_metrics) as has_changed_rule
from rules as t
left join rules as f
    on f.partition_id = t.partition_id and f.version = 1 and (f.table_name = t.table_name or f.stage = t.stage)
where t.version > 1
qualify row_number() over (
    partition by t.freeze_id, t.table_name
    order by f.table_name != t.table_name, has_changed_rule, f.freeze_id, f.position
) = 1
