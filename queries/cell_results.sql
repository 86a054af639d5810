-- One row per cell and metric of its stage. The values are NULL unless the cell completed, so that
-- values that a run reported before it crashed are ignored while its row stays in the denominator.
with metric_names as (
    select c.study, c.stage, r.name from cells as c join results as r using (run_id)
    union
    select study, stage, metric from table_terms where is_current and metric is not null
)
select c.*, m.name, r.value, r.mean, r.min, r.max, r.count
from cells as c
join metric_names as m on m.study = c.study and m.stage = c.stage
left join results as r on r.run_id = case when c.status = 'completed' then c.run_id end and r.name = m.name
order by c.study, c.stage, c.condition, c.task, c.seed, m.name
