-- One row per current table and cell that it depends on: its member cells, and every cell upstream of them.
select s.table_name, c.* replace (coalesce(s.run_id, c.run_id) as run_id)
from (
    select freeze_id, table_name, key, min(run_id) as run_id
    from (
        select freeze_id, table_name, key, run_id from table_seeds where is_current
        union all
        select freeze_id, table_name, upstream, null
        from table_seeds
        join cell_upstream using (freeze_id, key)
        where is_current
    )
    group by all
) as s
join planned_cells as c using (freeze_id, key)
