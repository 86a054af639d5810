-- One row per term of a table and effective, completed run of one of its cells.
-- `ambiguous_count` is the number of points, if a metric without an aggregate has more than one.
with effective_runs as materialized (
    select m.freeze_id, m.table_name, m.key, a.run_id
    from table_members as m
    join planned_cells as c on c.freeze_id = m.freeze_id and c.key = m.key and c.status = 'completed'
    join cell_attempts as a
        on a.freeze_id = m.freeze_id and a.key = m.key and a.is_effective and a.status = 'completed'
),
used_summaries as materialized (from summaries where name in (select metric from table_terms))
select
    t.freeze_id, t.is_current, t.table_name, a.key, a.run_id,
    t.is_first_version, t.role, t.term_index, t.expression, t.label, t.operator, t.metric, t.float32_value,
    case
        when t.metric is null then t.number
        when t.aggregate = 'mean' then s.mean
        when t.aggregate = 'min' then s.min
        when t.aggregate = 'max' then s.max
        when t.aggregate = 'count' then s.count
        when t.aggregate = 'last' or s.count = 1 then s.last
    end as value,
    case
        when t.metric is null then t.text
        when t.aggregate = 'last' or (t.aggregate is null and s.count = 1) then s.text_hash
    end as text_hash,
    case when t.aggregate is null and s.count > 1 then s.count end as ambiguous_count
from table_terms as t
join effective_runs as a on a.freeze_id = t.freeze_id and a.table_name = t.table_name
left join used_summaries as s on s.run_id = a.run_id and s.name = t.metric
