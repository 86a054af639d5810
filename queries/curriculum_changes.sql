-- One row per change from one phase to the next. `step` is the first step logged with a different value.
select run_id, name, next_step as step, value as before, lead(value) over series as after
from curriculum_segments
window series as (partition by run_id, name order by first_step)
qualify after != before
order by run_id, name, step
