-- Disclosures of the history of each current table's runs and versions. Part of `table_disclosures`.
-- `ledger table --check` looks for these texts in saved tables, so their wording is data.
with
current_tables as (
    select t.freeze_id, t.partition_id, t.study, t.version, t.table_name, v.commands, v.grid, v.reason
    from table_plans as t
    join versions as v using (freeze_id)
    where t.is_current
),
extra_attempts as (
    select b.freeze_id, b.table_name, b.condition, b.task, b.position, b.label, b.kind, b.key = a.key as has_same_key,
        a.run_id, a.attempt, a.status, a.reason, a.retry_reason, a.started
    from table_dependencies as b
    join attempts as a
        on a.partition_id = b.partition_id and a.stage = b.stage and a.condition is not distinct from b.condition
        and a.task is not distinct from b.task and a.seed is not distinct from b.seed
    where a.run_id is distinct from b.run_id and case b.kind
        when 'stage' then a.key = b.key or a.version = b.version
        else a.key = b.key and a.status != 'completed'
    end
),
reported_values as (
    select
        run_id,
        array_to_string(list(name || ' = ' || format('{:.4g}', last) order by not is_in_table, name)[:6], ', ')
            || case when count(*) > 6 then ' and ' || count(*) - 6 || ' more' else '' end as value_list
    from (
        select *, name in (select metric from table_terms where is_current and metric is not null) as is_in_table
        from summaries
        where text_hash is null and run_id in (select run_id from extra_attempts)
    )
    group by run_id
),
effective_runs as (
    select b.freeze_id, b.table_name, b.stage, a.run_id, a.environment_hashes, a.upstream_hashes
    from table_dependencies as b
    join attempts as a using (run_id)
    where b.kind = 'stage'
),
disclosures as (
    select freeze_id, table_name, condition, task, 1 as rank, position, started, concat(
        label, ': attempt ', attempt, ' (run ', run_id[:8], ') ',
        case when not has_same_key then 'on earlier bytes ' end,
        case status when 'lost' then 'was lost' when 'interrupted' then 'was interrupted' else status end,
        ': ' || reason,
        case when kind = 'stage' and has_same_key and status in ('completed', 'failed') and retry_reason is null
            then '; another site ran the same cell, which succeeds only if both did' end,
        '; it had reported ' || value_list,
        '; retried because: ' || retry_reason
    ) as disclosure
    from extra_attempts
    left join reported_values using (run_id)

    union all by name
    select t.freeze_id, t.table_name, d.condition, d.task, 0 as rank, d.disclosure
    from current_tables as t
    join study_disclosures as d using (freeze_id)
    -- No table depends on an excluded cell, so its condition and its task are matched separately.
    join (
        select freeze_id, table_name, list(distinct stage) as stages, list(distinct condition) as conditions,
            list(distinct task) as tasks
        from table_dependencies
        where freeze_id in (select freeze_id from study_disclosures)
        group by all
    ) as b using (freeze_id, table_name)
    where (d.stage is null or list_contains(b.stages, d.stage))
        and (d.condition is null or list_contains(b.conditions, d.condition))
        and (d.task is null or list_contains(b.tasks, d.task))

    union all by name
    select distinct g.freeze_id, g.table_name, g.condition, g.task, 2 as rank, g.position, concat(
        'gate ', g.label, ' is ', g.status, ' on this version''s bytes, although a stage that needs it has run'
    ) as disclosure
    from table_dependencies as g
    join cell_upstream as u on u.freeze_id = g.freeze_id and u.upstream = g.key
    join table_dependencies as b on b.freeze_id = u.freeze_id and b.table_name = g.table_name and b.key = u.key
    where g.kind = 'gate' and g.status != 'completed' and b.kind = 'stage' and b.status = 'completed'

    union all by name
    select freeze_id, table_name, kept.condition, 3 as rank, concat(
        concat_ws(' ', kept.stage, nullif(kept.condition, 'default')), ' is kept from version ', kept.version,
        ', despite changes to: ', array_to_string(kept.changes, ', ')
    ) as disclosure
    from (
        select freeze_id, table_name, unnest(from_json(content -> 'kept', '[{
            "stage": "varchar", "condition": "varchar", "version": "integer", "changes": ["varchar"]
        }]')) as kept
        from current_tables
        join grid_blobs on grid_blobs.hash = current_tables.grid
    ) as k
    where exists (
        select 1 from table_dependencies as b
        where b.freeze_id = k.freeze_id and b.table_name = k.table_name and b.stage = kept.stage
    )

    union all by name
    select freeze_id, table_name, 4 as rank, concat(
        'the runs of ', stage, ' differ in their environment''s ', component.key,
        ' (ledger diff ', arg_min(run_id, (component.value, run_id))[:8],
        ' ', arg_max(run_id, (component.value, run_id))[:8], ')'
    ) as disclosure
    from (select *, unnest(map_entries(environment_hashes)) as component from effective_runs)
    group by freeze_id, table_name, stage, component.key
    having count(distinct component.value) > 1

    union all by name
    select b.freeze_id, b.table_name, b.condition, b.task, 5 as rank, min(b.position) as position, concat(
        concat_ws(' ', b.stage, nullif(b.condition, 'default'), b.task), ' wrote the same bytes for seeds ',
        string_agg(b.seed, ', ' order by b.seed), ', so its seed may have no effect'
    ) as disclosure
    from table_dependencies as b
    join (
        select stream as run_id, list(payload ->> 'blake3' order by payload ->> 'name') as outputs
        from raw_events
        where kind = 'artifact' and (payload ->> 'role') = 'output' and (payload ->> 'name') is not null
        group by stream
    ) using (run_id)
    where b.kind = 'stage' and b.status = 'completed'
    group by b.freeze_id, b.table_name, b.stage, b.condition, b.task, outputs
    having count(b.seed) > 1

    union all by name
    select distinct r.freeze_id, r.table_name, 5 as rank, concat(
        'the runs of ', r.stage, ' were handed different files as ', r.upstream_output.key,
        ', since its gate was repeated'
    ) as disclosure
    from (select *, unnest(map_entries(upstream_hashes)) as upstream_output from effective_runs) as r
    join planned_cells as c on c.freeze_id = r.freeze_id and c.run_id = r.run_id
    join cell_upstream as u on u.freeze_id = c.freeze_id and u.key = c.key
    join grid_cells as g on g.freeze_id = u.freeze_id and g.key = u.upstream
    where g.kind = 'gate' and g.stage = split_part(r.upstream_output.key, '.', 1)
    group by r.freeze_id, r.table_name, r.stage, r.upstream_output.key, g.key
    having count(distinct r.upstream_output.value) > 1

    union all by name
    select t.freeze_id, t.table_name, 6 as rank, v.version as position, concat(
        case when v.is_tip then 'a rival version ' else 'version ' end, v.version,
        ' (' || nullif(v.study, t.study) || ')',
        case when v.is_tip then ', frozen at another site (a fork),' end,
        coalesce(' had ' || string_agg(concat_ws(' ',
            if(n.names = [t.table_name], null, r.table_name), nullif(r.condition, 'default'), r.task,
            if(r.verdict = 'unjudged', null, r.succeeded || '/' || r.planned), '(' || r.verdict || ')'
        ), ', ' order by r.table_name, r.position) filter (where r.freeze_id is not null), ' had no table')
    ) as disclosure
    from current_tables as t
    join versions as v on v.partition_id = t.partition_id and not v.is_current
    left join table_rows as r on r.freeze_id = v.freeze_id
    left join (select freeze_id, list(table_name) as names from table_plans group by freeze_id) as n
        on n.freeze_id = v.freeze_id
    group by t.freeze_id, t.table_name, t.study, v.freeze_id, v.version, v.study, v.is_tip

    union all by name
    select distinct t.freeze_id, t.table_name, 6 as rank, v.version - 0.5 as position,
        concat('version ', v.version, ' was opened because: ', v.reason) as disclosure
    from current_tables as t
    join versions as v on v.partition_id = t.partition_id and v.reason is not null

    union all by name
    select distinct t.freeze_id, t.table_name, 7 as rank,
        concat('the study ', other.study, ' has the same stage commands') as disclosure
    from current_tables as t
    join versions as matching on matching.commands = t.commands and matching.partition_id != t.partition_id
    join versions as other on other.partition_id = matching.partition_id and other.is_current

    union all by name
    select t.freeze_id, t.table_name, 8 as rank, n.disclosure
    from current_tables as t
    join store_disclosures as n using (partition_id)
)
from disclosures
