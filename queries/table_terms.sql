-- One row per metric column of a table, and per operand of each of its success checks.
-- If the checks have changed since version 1, the checks of version 1 are included too, with `is_first_version`.
with metric_columns as (
    select freeze_id, table_name, false as is_first_version,
        unnest(metrics) as item, generate_subscripts(metrics, 1) as term_index
    from table_plans
),
success_checks as (
    select freeze_id, table_name, is_first_version,
        unnest(success) as item, generate_subscripts(success, 1) as term_index
    from (
        select freeze_id, table_name, false as is_first_version, success from table_plans
        union all
        select freeze_id, table_name, true, first_success from table_first_versions
        where is_current and has_changed_checks
    )
),
terms as (
    select *, 'column' as role, item as term from metric_columns
    union all
    select *, 'left' as role, item -> 'left' as term from success_checks
    union all
    select *, 'right' as role, item -> 'right' as term from success_checks
)
select
    freeze_id, study, is_current, table_name, stage, is_first_version, role, term_index,
    unnest(from_json(item, '{
        "expression": "varchar", "operator": "varchar", "label": "varchar", "better": "varchar", "digits": "utinyint"
    }')),
    unnest(from_json(term, '{"metric": "varchar", "aggregate": "varchar", "number": "double", "text": "varchar"}')),
    from_json(term, '{"twin": "double"}')['twin'] as float32_value,
    coalesce(list_contains(proxies, term ->> 'metric'), false) as is_proxy
from terms
join table_plans using (freeze_id, table_name)
