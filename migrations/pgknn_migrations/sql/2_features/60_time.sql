-- A row's time. A description's `time` has the `columns` that give it: one, or a year and the finer parts that follow.

-- SQL for the time of a row as a float: seconds since 1970, or a number as it is. It is null if the row has none.
CREATE OR REPLACE FUNCTION knn._time_sql(description jsonb, columns jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    col jsonb := knn._named_column(description, columns ->> 0);
    -- Only a feature's values are checked when they are written, so these may be infinite.
    parts text[] := ARRAY(SELECT knn._number_sql(knn._named_column(description, name) || '{"unchecked": true}')
                          FROM jsonb_array_elements_text(columns) name);
BEGIN
    IF cardinality(parts) = 1 THEN
        RETURN format('CASE WHEN abs(%1$s) < 1e300 THEN %1$s * %2$s END', parts[1], CASE col ->> 'type' WHEN 'date' THEN 86400 ELSE 1 END);
    END IF;
    parts := parts || (ARRAY['1', '1', '1', '0', '0'])[cardinality(parts) + 1:];
    RETURN format('CASE WHEN %1$s BETWEEN 1 AND 9999 AND %2$s BETWEEN 1 AND 12 AND %3$s BETWEEN 1 AND 31 AND %4$s BETWEEN 0 AND 24 AND %5$s BETWEEN 0 AND 60
                   THEN (make_date(%1$s::int, %2$s::int, 1) - date ''1970-01-02'' + %3$s::float8) * 86400 + %4$s * 3600 + %5$s * 60 END',
                  VARIADIC parts);
END $$;

-- SQL for {"columns": [...], "from": 3, "before": 7}, which the client gives in a filter under the key _knn_time.
CREATE OR REPLACE FUNCTION knn._time_span_sql(description jsonb, span jsonb) RETURNS text LANGUAGE sql STABLE
RETURN format('(%s < %L::float8)', knn._time_sql(description, span -> 'columns'), coalesce(span ->> 'before', 'Infinity'))
    || coalesce(' AND (' || knn._time_sql(description, span -> 'columns') || ' >= ' || quote_literal(span ->> 'from') || '::float8)', '');
