-- One row per metric, condition and statistic. A condition is best only if it is missing no score, is not demoted,
-- and has the same tasks as its competitors. A condition with one run per task, such as a human baseline, is
-- not ranked.
with unpivoted as (
    select
        * exclude (median, mean, iqm, optimality_gap, tasks_at_least_1),
        unnest(['median', 'mean', 'iqm', 'optimality_gap', 'tasks_at_least_1']) as statistic,
        unnest([median, mean, iqm, optimality_gap, tasks_at_least_1]) as value,
        unnest(range(5)) as statistic_index
    from score_conditions
),
ranked as (
    select
        *,
        case when planned > planned_tasks then direction * value * if(statistic = 'optimality_gap', -1, 1) end
            as signed_value
    from unpivoted
)
select
    * exclude (signed_value, task_names),
    coalesce(
        n = planned and demoted_because is null
            and count(signed_value) over competitors > 1 and signed_value = max(signed_value) over competitors
            and min(task_names) over competitors = max(task_names) over competitors,
        false
    ) as is_best
from ranked
window competitors as (partition by source_id, table_name, metric_index, statistic, signed_value is null)
