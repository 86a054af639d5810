-- One row per check of a run. `value` is the measured operand, and `bound` the operand that it was compared with.
select
    stream as run_id,
    payload ->> 'expression' as expression,
    (payload ->> 'value')::double as value,
    (payload ->> 'passed')::boolean as passed,
    (payload ->> 'bound')::double as bound,
    payload ->> 'problem' as problem
from raw_events
where kind = 'check'
order by stream, seq
