-- One row per metric and condition: its scores over all tasks, as in Agarwal et al., NeurIPS 2021.
-- The median and the mean are of the tasks' means. The IQM and the optimality gap are of all scores, pooled.
with by_task as (
    select
        * exclude (position, value), min(position) as position, count(*) as planned, count(value) as n,
        list(value order by value) filter (where value is not null) as finite_scores, list_avg(finite_scores) as mean
    from scores
    group by all
),
pooled as (
    select
        * exclude (task, position, planned, n, finite_scores, mean),
        min(position) as position, sum(n) as n, sum(planned) as planned,
        count(mean) as tasks, count(*) as planned_tasks, min(n) filter (where n > 0) as min_runs_per_task,
        list(task order by task) as task_names,
        list_sort(list(mean) filter (where mean is not null)) as task_means,
        count(*) filter (where mean >= 1) as solved_task_count,
        list_sort(flatten(list(finite_scores) filter (where finite_scores is not null))) as sorted_scores
    from by_task
    group by all
)
select
    * exclude (min_runs_per_task, task_means, solved_task_count, sorted_scores),
    list_median(task_means) as median,
    list_avg(task_means) as mean,
    list_avg(sorted_scores[len(sorted_scores) // 4 + 1 : len(sorted_scores) - len(sorted_scores) // 4]) as iqm,
    -- Both statistics treat 1 as the target score, which is undefined if lower is better.
    case when direction is distinct from -1 then list_avg([greatest(0, 1 - score) for score in sorted_scores]) end
        as optimality_gap,
    case when direction is distinct from -1 and n > 0 then solved_task_count end as tasks_at_least_1,
    -- A few seeds on one task support no claim of significance, and a single run has no variance to resample.
    coalesce(min_runs_per_task >= 2 and (tasks >= 2 or n >= 10), false) as has_enough_runs
from pooled
