-- One row per condition and task of each table. The denominator is the plan, not the cells that ran.
-- The verdict is `unjudged` if it depends on a metric with several values and no aggregate, which `ledger table`
-- rejects.
-- A verdict is post hoc if anything that determines it has changed since version 1: a check, `pass` or the seeds.
with row_counts as (
    select
        freeze_id, study, version, is_current, table_name, table_kind, condition, task,
        condition_label, task_label, is_diagnostic, demoted_because,
        min(sort_key) as sort_key,
        list_sort(list(seed)) as seeds,
        count(*) as planned,
        count(*) filter (where status = 'completed') as completed,
        count(*) filter (where succeeded) as succeeded,
        coalesce(min(needed), count(*)) as needed,
        bool_or(status not in ('completed', 'failed')) as is_incomplete
    from table_seeds
    anti join (from table_plans where query is not null) using (freeze_id, table_name)
    group by all
),
ambiguous_tables as (
    select distinct freeze_id, table_name
    from table_values
    join table_plans using (freeze_id, table_name)
    where ambiguous_count > 1 and not is_first_version and (role != 'column' or len(success) = 0)
),
stage_checks as (
    select freeze_id, table_name, row_term.condition, row_term.task, row_term.checks
    from (select freeze_id, table_name, unnest(row_terms) as row_term from table_plans)
),
verdicts as (
    select
        r.*,
        case
            when a.freeze_id is not null then 'unjudged'
            when is_incomplete then 'incomplete'
            when r.table_kind = 'exploratory' then 'exploratory'
            when completed = planned and succeeded >= r.needed then 'pass'
            else 'fail'
        end as verdict,
        -- NULL for a version that was frozen before stage checks were recorded.
        case when t.row_terms is not null then coalesce(s.checks, []) end as stage_checks
    from row_counts as r
    join table_plans as t on t.freeze_id = r.freeze_id and t.table_name = r.table_name
    left join ambiguous_tables as a on a.freeze_id = r.freeze_id and a.table_name = r.table_name
    left join stage_checks as s
        on s.freeze_id = r.freeze_id and s.table_name = r.table_name
        and s.condition is not distinct from r.condition and s.task is not distinct from r.task
),
compared_verdicts as (
    select
        r.* exclude (sort_key, seeds, is_incomplete),
        row_number() over (partition by r.freeze_id, r.table_name order by r.sort_key) as position,
        coalesce(f.has_changed_rule or original.seeds != r.seeds or original.stage_checks != r.stage_checks, false)
            as post_hoc,
        coalesce(f.first_freeze_id, r.freeze_id) as first_freeze_id,
        coalesce(f.first_table_name, r.table_name) as first_table_name,
        original.needed || '/' || original.planned as first_threshold,
        original.stage_checks as first_stage_checks
    from verdicts as r
    left join table_first_versions as f on f.freeze_id = r.freeze_id and f.table_name = r.table_name
    left join verdicts as original
        on original.freeze_id = f.first_freeze_id and original.table_name = f.first_table_name
        and original.condition is not distinct from r.condition and original.task is not distinct from r.task
)
select
    * exclude (first_freeze_id, first_table_name),
    -- The latest verdict under the first rule, because a version may have ended before all of its seeds had run.
    case when post_hoc then
        (max({'is_finished': verdict in ('pass', 'fail'), 'version': version, 'verdict': verdict})
            filter (where not post_hoc)
            over (partition by first_freeze_id, first_table_name, condition, task))['verdict']
    end as first_verdict
from compared_verdicts
