-- One row per event, other than a batch of points.
select
    stream,
    seq,
    make_timestamp(time) as time,
    kind,
    case
        when first_value(kind) over (partition by stream order by seq) = 'start' then stream
        when kind = 'retry' then payload ->> 'run'
    end as run_id,
    payload,
    hash
from raw_events
-- The provisional events that a reader derives for an unsealed run have no hash, and are not recorded yet.
where hash is not null
order by time, stream, seq
