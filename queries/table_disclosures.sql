-- One row per disclosure of each current table, ordered by `position`. A NULL condition or task matches every row.
select
    freeze_id, table_name, condition, task, disclosure,
    coalesce(is_deviation, false) as is_deviation,
    row_number() over (order by part, rank, position, started, disclosure) as position
from (
    select *, 1 as part from table_declarations
    union all by name
    select *, 2 as part from table_history
)
