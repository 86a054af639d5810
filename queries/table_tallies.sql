-- One row per count of each table's row, out of the total planned for all of its seeds, regardless of their status.
-- `kind` is `episodes`, `frames`, `episodes_failed_at` or `seeds_failed_at`.
with declared_tallies as (
    select freeze_id, table_name, row_term.condition, row_term.task,
        unnest(row_term.tallies) as tally, generate_subscripts(row_term.tallies, 1) as tally_index
    from (select freeze_id, table_name, unnest(row_terms) as row_term from table_plans where is_current)
),
pooled as (
    select
        s.freeze_id, s.table_name, s.condition, s.task, d.tally.kind, d.tally.name, d.tally_index,
        coalesce(sum(try_cast(numerator.last as bigint)), 0) as count,
        -- A kept stage was planned under an earlier version.
        sum(coalesce(try_cast(denominator.last as bigint), d.tally.planned)) as planned
    from table_seeds as s
    join declared_tallies as d
        on d.freeze_id = s.freeze_id and d.table_name = s.table_name
        and d.condition is not distinct from s.condition and d.task is not distinct from s.task
    left join summaries as numerator
        on numerator.run_id = case when s.status = 'completed' then s.run_id end and numerator.name = d.tally.metric
    left join summaries as denominator
        on denominator.run_id = case when s.status = 'completed' then s.run_id end and denominator.name = d.tally.out_of
    group by all
)
from pooled

union all by name
select freeze_id, table_name, condition, task, kind, 'missing' as name, max(tally_index) + 1 as tally_index,
    max(planned) - sum(count) as count, max(planned) as planned
from pooled
where kind = 'episodes'
group by freeze_id, table_name, condition, task, kind

union all by name
select freeze_id, table_name, condition, task, 'seeds_failed_at' as kind, first_failure as name,
    -- A stage fails before any of the table's checks can.
    coalesce(min(first_failure_index), case first_failure when 'unfinished' then 1e9::integer else 0 end)
        as tally_index,
    count(*) as count, any_value(planned) as planned
from (
    select *, count(*) over (partition by freeze_id, table_name, condition, task) as planned
    from table_seeds
    where is_current
)
where first_failure is not null
group by freeze_id, table_name, condition, task, first_failure
