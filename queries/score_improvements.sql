-- One row per metric and ordered pair of conditions: the probability that a run of `condition` beats a run of
-- `versus`, counting a tie as half, averaged over their shared tasks. Defined only for a metric with a direction, and
-- for at most 20 conditions that have enough runs.
with competitors as (
    select source_id, table_name, metric_index, condition, position
    from score_conditions
    where has_enough_runs and direction is not null
    qualify count(*) over (partition by source_id, table_name, metric_index) <= 20
),
cumulative_counts as (
    select
        source_id, table_name, metric_index, metric, condition, task,
        direction * value as signed_value, count(*) as tie_count,
        sum(count(*)) over (partition by source_id, table_name, metric_index, condition, task order by signed_value)
            as cumulative_count,
        sum(count(*)) over (partition by source_id, table_name, metric_index, condition, task) as run_count
    from scores
    semi join competitors using (source_id, table_name, metric_index, condition)
    where value is not null
    group by source_id, table_name, metric_index, metric, condition, task, signed_value
),
pairs as (
    select subject.*, opponent.condition as versus, opponent.run_count as versus_run_count
    from cumulative_counts as subject
    join (select distinct source_id, table_name, metric_index, condition, task, run_count from cumulative_counts)
        as opponent using (source_id, table_name, metric_index, task)
    where opponent.condition != subject.condition
),
by_task as (
    select
        p.source_id, p.table_name, p.metric_index, p.metric, p.condition, p.versus, p.task,
        p.run_count, p.versus_run_count,
        sum(p.tie_count * coalesce(
            below.cumulative_count - if(below.signed_value = p.signed_value, below.tie_count / 2, 0), 0
        )) / (p.run_count * p.versus_run_count) as win_probability
    from pairs as p
    asof left join cumulative_counts as below
        on below.source_id = p.source_id and below.table_name = p.table_name and below.metric_index = p.metric_index
        and below.condition = p.versus and below.task = p.task and p.signed_value >= below.signed_value
    group by
        p.source_id, p.table_name, p.metric_index, p.metric, p.condition, p.versus, p.task,
        p.run_count, p.versus_run_count
)
select
    source_id, table_name, metric_index, metric, condition, versus,
    list_avg(list(win_probability order by task)) as value,
    count(*) as tasks, sum(run_count) as n, sum(versus_run_count) as n_versus
from by_task
group by all
having tasks >= 2 or least(n, n_versus) >= 10
