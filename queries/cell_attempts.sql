-- One row per cell and attempt on its key. An earlier version has only the attempts made before it ended.
-- An attempt `is_effective` if it determines the cell's status: the latest attempt and, for a stage, every finished
-- attempt, because two sites may both have run the cell. A retried attempt is never effective.
select
    c.freeze_id, c.key, a.run_id, a.attempt, a.status, a.reason,
    coalesce(a.retry_version <= c.version or (c.is_current and a.retry_version is not null), false) as is_retried,
    not is_retried and (
        a.attempt = max(a.attempt) over (partition by c.freeze_id, c.key)
        or (c.kind = 'stage' and a.status in ('completed', 'failed'))
    ) as is_effective
from grid_cells as c
join attempts as a on a.partition_id = c.partition_id and a.key = c.key
where c.is_current or a.version <= c.version
