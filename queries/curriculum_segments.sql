-- One row per segment over which a `Curriculum/` metric is constant. `next_step` is the first step logged after it.
-- rsl_rl logs a float32 mean over an iteration's resets, so a constant varies in its last bits, and the
-- iteration that contains a change logs an average of the old and the new value.
with points as (
    select run_id, name, step, arg_max(value, position) as value
    from metrics
    where name ilike 'curriculum/%' and isfinite(value)
    group by all
),
segment_starts as (
    select
        *,
        row_number() over series as point_index,
        lag(step) over series as previous_step,
        count(*) over all_points as total_points,
        max(step) over all_points as final_step
    from points
    window series as (partition by run_id, name order by step), all_points as (partition by run_id, name)
    qualify coalesce(abs(value - lag(value) over series) > 1e-6 * abs(value), true)
),
-- A one-point segment is transient if its value lies between its neighbors' or it is one of several in a row.
segments as (
    select
        run_id, name, value,
        step as first_step,
        coalesce(lead(previous_step) over series, final_step) as last_step,
        lead(step) over series as next_step,
        coalesce(lead(point_index) over series, total_points + 1) - point_index as point_count,
        point_count = 1 and point_index > 1 and next_step is not null and (
            sign(value - lag(value) over series) = sign(lead(value) over series - value)
            or coalesce(lead(point_index, 2) over series, total_points + 1) - lag(point_index) over series = 3
        ) as is_transient
    from segment_starts
    window series as (partition by run_id, name order by step)
),
series_types as (
    select
        run_id, name,
        -- Terrain levels change at most steps, and have no phases.
        2 * count(*) filter (where is_transient) >= sum(point_count) as is_continuous,
        -- A script may log a value only when it changes it.
        max(point_count) = 1 and count(*) <= least(20, any_value(max_point_count) / 10) as is_sparse
    from segments
    join (select run_id, max(count) as max_point_count from summaries group by run_id) using (run_id)
    group by run_id, name
)
select
    run_id, name,
    -- Round a float32 value to its decimal form, so that 0.0015 is reported as 0.0015.
    case
        when value = try_cast(value as float) and value != round(value) then printf('%.6g', value)::double
        else value
    end as value,
    first_step,
    case
        when is_sparse then coalesce(next_step - 1, greatest(last_step, final_steps.step))
        else last_step
    end as last_step,
    next_step
from segments
join series_types using (run_id, name)
join (select run_id, arg_max(step, (count, -step)) as step from summaries group by run_id) as final_steps
    using (run_id)
where is_sparse or not (is_continuous or is_transient)
