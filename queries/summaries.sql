-- One row per run and metric, from the summary in the run's hash chain. One NaN makes the mean, min and max NaN.
with parsed as (
    select stream as run_id, from_json(payload -> 'summary', '{
        "name": ["varchar"], "step": ["bigint"], "count": ["bigint"], "text": ["varchar"],
        "last": ["double"], "mean": ["double"], "min": ["double"], "max": ["double"]
    }') as summary
    from raw_events
    where kind = 'points' and stream not in (select run_id from superseded)
)
select
    run_id,
    unnest(summary.name) as name,
    unnest(summary.step) as step,
    unnest(summary.last) as last,
    unnest(summary.mean) as mean,
    unnest(summary.min) as min,
    unnest(summary.max) as max,
    unnest(summary.count) as count,
    unnest(summary.text) as text_hash
from parsed
