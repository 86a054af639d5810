-- Disclosures of the study's declarations, and of each change since version 1. Part of `table_disclosures`.
-- `ledger table --check` looks for these texts in saved tables, so their wording is data.
with
current_tables as (from table_plans where is_current),
declarations as (
    select distinct partition_id, version, is_current, category, unnest(items) as item
    from (
        select *, 'a deviation' as category, deviations as items from table_plans
        union all
        select *, 'a proxy', proxies from table_plans
        union all
        select *, 'diagnostic', diagnostic_conditions from table_plans
    )
),
axis_values as (
    select distinct partition_id, version, unnest(['seed', 'condition', 'task']) as axis,
        unnest([seed::varchar, condition, task]) as name
    from grid_cells
    where kind = 'stage' and partition_id in (select partition_id from current_tables where version > 1)
        and freeze_id in (select freeze_id from versions where is_current or not is_tip)
),
axis_changes as (
    select partition_id, version, axis, name, 'added' as action
    from axis_values
    anti join (select * replace (version + 1 as version) from axis_values)
        using (partition_id, version, axis, name)
    union all
    select partition_id, version, axis, name, 'dropped'
    from (select * replace (version + 1 as version) from axis_values)
    anti join axis_values using (partition_id, version, axis, name)
),
omitted_rows as (
    select c.freeze_id, c.stage, concat_ws(' ', nullif(c.condition, 'default'), c.task) as name,
        min(c.position) as position
    from grid_cells as c
    anti join (
        select freeze_id, key from table_members join current_tables using (freeze_id, table_name)
        where query is null and table_kind != 'diagnostic'
    ) using (freeze_id, key)
    semi join current_tables using (freeze_id, stage)
    group by all
),
first_version_counts as (
    select s.freeze_id, s.table_name, s.condition, s.task, min(s.position) as position, count(*) as planned,
        count(*) filter (where s.status = 'completed' and failed_cells.key is null) as succeeded
    from table_seeds as s
    semi join (from table_first_versions where is_current and has_changed_checks and len(first_success) > 0)
        using (freeze_id, table_name)
    anti join (from table_values where is_first_version and ambiguous_count > 1) using (freeze_id, table_name)
    left join (select distinct freeze_id, table_name, key from table_checks where is_first_version and not passed)
        as failed_cells using (freeze_id, table_name, key)
    group by all
)
select freeze_id, table_name, 1 as rank, concat('this table is ', table_kind, ', and is no main result') as disclosure
from current_tables
where table_kind != 'main'

union all by name
select freeze_id, table_name, 1 as rank, 'its query was not frozen with the study' as disclosure
from current_tables
where position is null

union all by name
select freeze_id, table_name, 2 as rank, generate_subscripts(deviations, 1) as position,
    'deviation: ' || unnest(deviations) as disclosure, true as is_deviation
from current_tables

union all by name
select distinct freeze_id, table_name, 3 as rank, metric || ' is a proxy metric' as disclosure
from table_terms
where is_current and is_proxy and not is_first_version

union all by name
select distinct t.freeze_id, t.table_name, 3 as rank, proxy || ' is a proxy metric' as disclosure
from (select *, unnest(proxies) as proxy from current_tables where table_kind != 'main') as t
where contains(query, proxy)
    or list_contains([tally.metric for tally in row_terms[1].tallies], proxy)

union all by name
select distinct freeze_id, table_name, condition, 4 as rank,
    concat('the condition ', condition, ' is diagnostic') as disclosure
from table_seeds
where is_current and is_diagnostic

union all by name
select distinct freeze_id, table_name, condition, 4 as rank,
    concat('the condition ', condition, ' was demoted because: ', demoted_because) as disclosure
from table_seeds
where is_current and demoted_because is not null

union all by name
select t.freeze_id, t.table_name, 5 as rank, concat(
    'planned, and in no main table: ', array_to_string(list(name order by l.position)[:12], ', '),
    case when count(*) > 12 then ' and ' || count(*) - 12 || ' more' end
) as disclosure
from current_tables as t
join omitted_rows as l using (freeze_id, stage)
where t.table_kind = 'main'
group by t.freeze_id, t.table_name

union all by name
select t.freeze_id, t.table_name, 6 as rank, c.version as position, concat(
    'version ', c.version, ' ', action, ' the ', axis, case when count(*) > 1 then 's' end, ' ',
    string_agg(name, ', ' order by try_cast(name as bigint), name)
) as disclosure
from current_tables as t
join axis_changes as c on c.partition_id = t.partition_id and c.version between 2 and t.version
where name is not null
group by t.freeze_id, t.table_name, c.version, action, axis

union all by name
select t.freeze_id, t.table_name, 7 as rank,
    concat('version ', max(d.version), ' declared as ', category, ', and this one does not: ', item) as disclosure
from current_tables as t
join (from declarations anti join (from declarations where is_current) using (partition_id, category, item)) as d
    using (partition_id)
group by t.freeze_id, t.table_name, category, item

union all by name
select freeze_id, table_name, 8 as rank, case
    when first_freeze_id is null then 'post hoc: version 1 had no such table'
    when query is not null then 'post hoc: its query has changed since version 1'
    else concat(
        'post hoc: in version 1 a seed succeeded if ',
        coalesce(
            nullif(array_to_string([item ->> 'expression' for item in first_success], ' and '), ''), 'it completed'
        )
    )
end as disclosure
from table_first_versions
join current_tables using (freeze_id, table_name)
where has_changed_checks or first_freeze_id is null or (has_changed_rule and query is not null)

union all by name
select distinct freeze_id, table_name, 8 as rank,
    concat('post hoc: in version 1 a row needed ', first_threshold, ' seeds to succeed') as disclosure
from table_rows
where is_current and first_threshold != concat(needed, '/', planned)

union all by name
select freeze_id, table_name, condition, task, 9 as rank, position, concat(
    'by the checks of version 1, ', concat_ws(' ', nullif(condition, 'default'), task, 'has'),
    ' ', succeeded, '/', planned
) as disclosure
from first_version_counts

union all by name
select distinct freeze_id, table_name, condition, task, 9 as rank, concat(
    'post hoc: in version 1 its stages checked ',
    coalesce(nullif(array_to_string(first_stage_checks, ' and '), ''), 'nothing')
) as disclosure
from table_rows
where is_current and first_stage_checks != stage_checks

union all by name
select s.freeze_id, s.table_name, s.condition, s.task, 10 as rank, s.position, concat(
    s.label, ' met every check, but has no finite ', string_agg(r.expression, ', ' order by r.term_index)
) as disclosure
from table_seeds as s
join table_values as r using (freeze_id, table_name, key, run_id)
where s.is_current and s.succeeded and r.role = 'column' and not coalesce(isfinite(r.value), false)
group by s.freeze_id, s.table_name, s.condition, s.task, s.position, s.label
