-- One row per cell of each version, as it was planned.
with parsed as (
    select versions.*, from_json(content -> 'cells', '[{
        "step": "varchar", "kind": "varchar", "condition": "varchar", "task": "varchar", "seed": "bigint",
        "key": "varchar", "needs": ["varchar"]
    }]') as cell_list
    from versions
    join grid_blobs on grid_blobs.hash = versions.grid
),
unnested as (
    select * exclude (cell_list), unnest(cell_list) as cell, generate_subscripts(cell_list, 1) as position
    from parsed
)
select
    freeze_id, partition_id, study, version, is_current, position,
    cell.step as stage, cell.kind, cell.condition, cell.task, cell.seed, cell.key, cell.needs,
    concat_ws(' ', cell.step, nullif(cell.condition, 'default'), cell.task, 'seed ' || cell.seed) as label
from unnested
