-- The mean of standing_composite (maximum 15) before and after each decrease of the wheel friction.
-- The metric is logged when an episode ends, 12.5 iterations after it starts. The window before a decrease is
-- therefore the 10 preceding iterations, and the window after it is the first 10 iterations in which every episode
-- started with the new friction.
with scores as (
    select changes.run_id, changes.step,
        round(changes.before, 4) as friction_before,
        round(changes.after, 4) as friction_after,
        avg(metrics.value) filter (where metrics.step between changes.step - 10 and changes.step - 1) as score_before,
        avg(metrics.value) filter (where metrics.step between changes.step + 13 and changes.step + 22) as score_after
    from curriculum_changes as changes
    join metrics on metrics.run_id = changes.run_id and metrics.name = 'Episode_Reward/standing_composite'
    where changes.name = 'Curriculum/wheel_friction'
    group by all
),

-- The start poses have a separate curriculum, and standing starts contribute most of the score. These windows are
-- 13 iterations earlier, when the scored episodes started.
standing_starts as (
    select scores.run_id, scores.step,
        avg(metrics.value) filter (where metrics.step between scores.step - 23 and scores.step - 14) as fraction_before,
        avg(metrics.value) filter (where metrics.step between scores.step and scores.step + 9) as fraction_after
    from scores
    join metrics on metrics.run_id = scores.run_id and metrics.name = 'Curriculum/ground_state_mix/standing_prob'
    group by all
)

select condition,
    format('{} to {}', friction_before, friction_after) as friction,
    min(step) as iteration,
    count(score_after - score_before) as seeds,
    format('{:.2f}', avg(score_before)) as before,
    format('{:.2f}', avg(score_after)) as after,
    format('{:+.2f} to {:+.2f}', min(score_after - score_before), max(score_after - score_before))
        as "change, least to most",
    format('{:.0f}% to {:.0f}%', 100 * avg(fraction_before), 100 * avg(fraction_after)) as "standing starts"
from scores
join standing_starts using (run_id, step)
join cells using (run_id)
group by condition, friction_before, friction_after
order by condition, friction_before desc
