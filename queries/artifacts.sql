-- One row per file that a run read (role `input`) or wrote (role `output`). Only declared artifacts have a `name`.
select
    stream as run_id,
    payload ->> 'role' as role,
    coalesce(path_blobs.content ->> '$', payload ->> 'path') as path,
    payload ->> 'blake3' as blake3,
    (payload ->> 'size')::bigint as size,
    payload ->> 'name' as name
from raw_events
left join path_blobs on path_blobs.hash = (payload ->> '$.blobs.place')
where kind = 'artifact'
order by stream, seq
