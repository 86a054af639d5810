-- One row per cell and each cell that it needs, directly or transitively.
with recursive
edges as (
    select freeze_id, key, unnest(needs) as upstream from grid_cells
),
closure as (
    select * from edges
    union
    select closure.freeze_id, closure.key, edges.upstream
    from closure
    join edges on edges.freeze_id = closure.freeze_id and edges.key = closure.upstream
)
select * from closure
