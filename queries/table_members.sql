-- One row per planned cell of a table: the cells of its stage, or of every stage for a query, and never of a gate.
-- `sort_key` orders the rows as the table lists them, with demoted conditions last.
with selections as (
    select freeze_id, table_name, unnest(selections, recursive := true),
        generate_subscripts(selections, 1) as selection_index
    from table_plans
),
selected_axes as (
    select freeze_id, table_name,
        bool_or(axis = 'condition') as selects_conditions, bool_or(axis = 'task') as selects_tasks
    from selections
    group by all
),
demotions as (
    select payload ->> 'shelf' as partition_id, payload ->> 'condition' as condition,
        string_agg(distinct payload ->> 'reason', '; ' order by payload ->> 'reason') as reason
    from raw_events
    where kind = 'demote'
    group by all
),
members as (
    select
        t.freeze_id, t.table_name, c.key, c.position, c.condition,
        coalesce(by_condition.label, c.condition) as condition_label,
        coalesce(by_task.label, c.task) as task_label,
        coalesce(list_contains(t.diagnostic_conditions, c.condition), false) as is_diagnostic,
        demotions.reason as demoted_because,
        by_condition.selection_index as condition_index,
        by_task.selection_index as task_index
    from table_plans as t
    join grid_cells as c on c.freeze_id = t.freeze_id and c.kind = 'stage' and c.stage = coalesce(t.stage, c.stage)
    left join selected_axes on selected_axes.freeze_id = t.freeze_id and selected_axes.table_name = t.table_name
    left join (from selections where axis = 'condition') as by_condition
        on by_condition.freeze_id = t.freeze_id and by_condition.table_name = t.table_name
        and by_condition.name = c.condition
    left join (from selections where axis = 'task') as by_task
        on by_task.freeze_id = t.freeze_id and by_task.table_name = t.table_name and by_task.name = c.task
    left join demotions on demotions.partition_id = t.partition_id and demotions.condition = c.condition
    where not (is_diagnostic and t.table_kind = 'main')
        and (selected_axes.selects_conditions is not true or c.condition is null or condition_index is not null)
        and (selected_axes.selects_tasks is not true or c.task is null or task_index is not null)
)
select
    * exclude (position, condition, condition_index, task_index),
    [
        (demoted_because is not null)::integer,
        coalesce(condition_index, min(position) over (partition by freeze_id, table_name, condition)),
        coalesce(task_index, position)
    ] as sort_key
from members
