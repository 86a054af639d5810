-- One row per point. Within a run and a name, `position` is the order of writing.
select run_id, name, step, value, time, position
from raw_points
