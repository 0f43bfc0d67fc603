-- The values that a kind of feature allows, where those are fewer than its column's type holds. It mirrors `Encoder.rule`.

CREATE OR REPLACE FUNCTION knn._na_words() RETURNS text[] LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN @na_words@::text[];

-- SQL for `field`, a value of an ordinal column, in the type in which it is looked up in the order.
CREATE OR REPLACE FUNCTION knn._ordinal_sql(col jsonb, field text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN field || CASE WHEN col ->> 'base_type' = 'numeric' THEN '::numeric'
                     WHEN col ->> 'type' IN ('integer', 'float') THEN '::float8' ELSE '::text COLLATE "C"' END;

-- SQL for whether `field` breaks its column's rule, or null if there is none. It never fails. In text, a word such as NA is a
-- missing value.
CREATE OR REPLACE FUNCTION knn._broken_rule_test(col jsonb, field text) RETURNS text LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    RETURN CASE
        WHEN col ->> 'kind' = 'ordinal' THEN format('%s <> ALL (%L)', knn._ordinal_sql(col, field),
            knn._names(col -> 'order') || CASE col ->> 'type' WHEN 'text' THEN knn._na_words() END)
        WHEN col ->> 'kind' = 'location' THEN format('%s NOT BETWEEN -%s AND %2$s', field, (col #>> '{parameters,limit}')::int)
        WHEN col ->> 'kind' = 'cyclic' AND col ->> 'type' = 'text' AND col ->> 'base_type' IS DISTINCT FROM 'time'
            THEN format('(%1$s !~ %2$L AND %1$s <> ALL (%3$L))', field || '::text COLLATE "C"', @time_of_day_pattern@, knn._na_words()) END;
END $$;

-- What a value of such a column must be.
CREATE OR REPLACE FUNCTION knn._value_rule(col jsonb) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN col ->> 'kind' = 'ordinal' THEN 'a value of the declared order ' || left(col ->> 'order', 300)
            WHEN col ->> 'kind' = 'location' THEN format('a %s from -%s to %2$s degrees',
                CASE WHEN col ? 'companion_of' THEN 'longitude' ELSE 'latitude' END, col #>> '{parameters,limit}')
            WHEN col ->> 'kind' = 'cyclic' AND col ->> 'type' = 'text' THEN 'a time of day, such as 19:59 or 7:59:30 PM' END;

CREATE OR REPLACE FUNCTION knn._raise_broken_rule(dataset text, col jsonb, value jsonb) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    RAISE invalid_parameter_value USING
        MESSAGE = format('Feature %L of dataset %L cannot be %s', col ->> 'name', dataset, left(value::text, 80)),
        HINT = format('Give %s, or null for a missing one.', knn._value_rule(col));
END $$;
