-- One row per run and metric: the value written last, regardless of its step.
select
    run_id, name, step,
    case when text_hash is null or isfinite(last) then last end as value,
    mean, min, max, count
from summaries
