-- The motion of each policy, at the midway checkpoint and at the last one. A value is the median over episodes,
-- averaged over seeds. A value in parentheses is the 99th percentile, averaged in the same way.
with seed_values as (
    select condition, seed, mean,
        if(name like 'midway/%', 'midway', 'last') as checkpoint,
        split_part(name, '/', -2) as pose,
        split_part(name, '/', -1) as metric
    from cell_results
    where stage = 'evaluate' and split_part(name, '/', -2) in ('standing', 'face_down', 'face_up')
),

seed_means as (
    select condition, checkpoint, pose, metric, avg(mean) as value, count(mean) as seed_count
    from seed_values
    group by all
),

pose_results as (
    select condition, checkpoint, pose, min(seed_count) as seeds, map(list(metric), list(value)) as means
    from seed_means
    group by all
)

select condition, checkpoint, replace(pose, '_', ' ') as pose, seeds,
    format('{:.1f}%', 100 * means['success']) as success,
    format('{:.1f} ({:.1f})', means['peak_spin'], means['peak_spin_p99']) as "peak spin, rad/s",
    format('{:.0f} ({:.0f})', means['peak_head_force'], means['peak_head_force_p99']) as "head impact, N",
    if(means['success'] > 0.5, format('{:.2f}', means['rise_time']), '-') as "rise, s",
    format('{:.2f}', means['drift']) as "drift, m",
    format('{:.3f} m, {:.0f}°', means['end_height'], means['end_tilt']) as "ends at"
from pose_results
where condition = 'improved' or checkpoint = 'last'
order by condition, checkpoint desc, pose
