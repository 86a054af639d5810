-- One row per reported value that was text.
with parsed as (
    select
        stream as run_id,
        from_json(content, '[{"name": "varchar", "step": "bigint", "time": "bigint", "text": "varchar"}]') as items
    from raw_events
    join texts_blobs on texts_blobs.hash = (payload ->> '$.blobs.texts')
    where kind = 'points'
),
unnested as (
    select run_id, unnest(items) as item, generate_subscripts(items, 1) as position from parsed
)
select run_id, item.name, item.step, item.text, make_timestamp(item.time) as time, position
from unnested
