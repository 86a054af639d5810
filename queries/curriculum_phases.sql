-- One row per run, curriculum metric and phase (a range of steps with one value), numbered from 1.
-- A step that averages the values of two phases belongs to neither.
select
    run_id, name,
    row_number() over (partition by run_id, name order by first_step) as phase,
    value, first_step, last_step
from curriculum_segments
order by run_id, name, phase
