-- One row per metric column and row of each table. `n` counts the seeds with a finite value, which
-- are those that the statistics cover; `per_seed` has every planned seed's value, in the plan's order.
-- A row is best among those of its task only if it is missing no seed and is not demoted.
with seed_values as (
    select
        s.freeze_id, s.study, s.is_current, s.table_name, s.condition, s.task, t.term_index, t.expression, t.better,
        bool_and(s.demoted_because is null and coalesce(isfinite(r.value), false)) as can_be_best,
        list(r.value order by s.position) as per_seed
    from table_seeds as s
    join table_terms as t on t.freeze_id = s.freeze_id and t.table_name = s.table_name and t.role = 'column'
    left join table_values as r
        on r.freeze_id = s.freeze_id and r.table_name = s.table_name and r.run_id = s.run_id
        and r.role = t.role and r.term_index = t.term_index
    group by all
),
row_statistics as (
    select
        * exclude (finite_values),
        len(finite_values) as n,
        list_avg(finite_values) as mean,
        -- DuckDB raises an error if the squares overflow.
        case when list_max(finite_values) < 1e150 and list_min(finite_values) > -1e150
            then list_stddev_samp(finite_values) end as sd,
        list_median(finite_values) as median,
        list_min(finite_values) as min,
        list_max(finite_values) as max,
        case better when 'higher' then 1 when 'lower' then -1 end as direction
    from (select *, [value for value in per_seed if isfinite(value)] as finite_values from seed_values)
)
select
    * exclude (can_be_best, direction),
    coalesce(
        can_be_best and count(mean) over competitors > 1 and direction * mean = max(direction * mean) over competitors,
        false
    ) as best_mean,
    coalesce(
        can_be_best and count(mean) over competitors > 1
            and direction * median = max(direction * median) over competitors,
        false
    ) as best_median
from row_statistics
window competitors as (partition by freeze_id, table_name, task, term_index)
