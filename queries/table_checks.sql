-- One row per success check and run, by the rules of `ledger/study/checks.py`. `passed` is never NULL,
-- because `bool_and` skips NULL. Finiteness is tested first, because DuckDB orders NaN above every number.
with operands as (
    select
        l.freeze_id, l.table_name, l.key, l.run_id, l.is_first_version, l.term_index, l.expression, l.label, l.operator,
        -- A float32 0.1 equals the literal 0.1, although it is slightly greater as a double.
        case when l.value = r.float32_value then r.value else l.value end as left_value,
        case when r.value = l.float32_value then l.value else r.value end as right_value,
        l.text_hash = r.text_hash as is_same_text
    from table_values as l
    join table_values as r using (freeze_id, table_name, key, run_id, is_first_version, term_index)
    where l.role = 'left' and r.role = 'right'
)
select freeze_id, table_name, key, run_id, is_first_version, term_index, expression, label, coalesce(case
    when is_same_text is not null and operator in ('==', '!=') then is_same_text = (operator = '==')
    when not (isfinite(left_value) and isfinite(right_value)) then false
    when operator = '<=' then left_value <= right_value
    when operator = '>=' then left_value >= right_value
    when operator = '<' then left_value < right_value
    when operator = '>' then left_value > right_value
    when operator = '==' then left_value = right_value
    when operator = '!=' then left_value != right_value
end, false) as passed
from operands
