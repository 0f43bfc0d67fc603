-- Summary statistics of each axis of the training rows, from which any scaling follows. They mirror features/scaling.py.

-- {feature: names} for the features that need statistics under this scaling.
CREATE OR REPLACE FUNCTION knn._needed_statistics(description jsonb, scaling text) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    is_only_feature boolean := jsonb_array_length(description -> 'features') = 1;
BEGIN
    RETURN (SELECT jsonb_strip_nulls(coalesce(jsonb_object_agg(
                col ->> 'name', knn._feature_statistics(col, scaling, is_only_feature)), '{}'))
            FROM knn._feature_columns(description) col);
END $$;

CREATE OR REPLACE FUNCTION knn._has_statistics(summary jsonb, names jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(summary ? (names ->> -1), false);  -- the last is never stored without those before it

-- SQL for whether the row `r` has a target.
CREATE OR REPLACE FUNCTION knn._has_target(description jsonb) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce('(' || knn._field(knn._column_in_role(description, 'target')) || ' IS NOT NULL)', 'false');

-- Of the rows that can be measured, statistics come from those with a target (`labelled`), or from all when none has one.
-- `counts` spares the query, where the caller has them.
CREATE OR REPLACE FUNCTION knn._count_rows(description jsonb, source text, counts jsonb DEFAULT NULL,
                                OUT rows bigint, OUT total bigint, OUT labelled boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    rows := counts ->> 'labelled';
    total := counts ->> 'rows';
    IF rows + total IS NULL THEN
        EXECUTE format('SELECT count(*) FILTER (WHERE %s), count(*) FROM %s r', knn._has_target(description),
                       knn._measurable_rows(description, source))
        INTO rows, total;
    END IF;
    labelled := rows > 0;
    rows := CASE WHEN labelled THEN rows ELSE total END;
END $$;

-- `mean` and `square` are the first two moments about the median, in units of `step`.
CREATE OR REPLACE FUNCTION knn._axis_summary(quartiles float8[], step float8, mean float8, square float8) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RETURN jsonb_build_object('mean', quartiles[3] + mean * step, 'std', sqrt(abs(square - mean * mean)) * step,
                              'min', quartiles[1], 'max', quartiles[5],
                              'median', quartiles[3], 'iqr', quartiles[4] - quartiles[2]);
END $$;

-- A summary for each axis. One pass takes quartiles, and a second moments about the median. Those are summed as 62-bit
-- integers, which is exact, so that neither the number of rows nor their order adds to the rounding.
CREATE OR REPLACE FUNCTION knn._axis_summaries(axes_sql text[], training text) RETURNS jsonb[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    quartiles text[];
    summaries_sql text;
    summaries jsonb[];
BEGIN
    EXECUTE format('SELECT ARRAY[%s] FROM %s', (
        SELECT string_agg(format('percentile_cont(''{0,0.25,0.5,0.75,1}''::float8[]) WITHIN GROUP (ORDER BY %s)::text', axis), ', ')
        FROM unnest(axes_sql) axis), training) INTO quartiles;
    SELECT string_agg(format(
        'knn._axis_summary(%L, %L, avg((%s * 2147483648)::bigint) / 2147483648, avg((%3$s * %3$s)::bigint))',
        quantiles, step, steps), ', ')
    INTO summaries_sql
    FROM unnest(axes_sql, quartiles) given (axis, literal), CAST(literal AS float8[]) quantiles,
        -- A power of two, so dividing by it is exact. The range spans up to 2^31 of them.
        power(2, ceil(ln(greatest(quantiles[5] - quantiles[1], 1e-280)) / ln(2::float8)) - 31) step,
        -- The term added is too small to count, and swallows differences that would underflow, which Postgres refuses.
        format('((%s - %L + %L) / %L)', axis, quantiles[3], step / 1e12, step) steps;
    EXECUTE format('SELECT ARRAY[%s] FROM %s', summaries_sql, training) INTO summaries;
    RETURN summaries;
END $$;

-- {feature: summary} for features in the numbers block. With several axes, each statistic is a list.
CREATE OR REPLACE FUNCTION knn._number_summaries(columns jsonb[], training text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    names text[];
    axes_sql text[];
    by_axis jsonb[];
BEGIN
    SELECT array_agg(col ->> 'name'), array_agg(knn._axis_sql(col, axis)) INTO names, axes_sql
    FROM unnest(columns) col, generate_series(0, knn._feature_width(col) - 1) axis;
    -- Not as unnest's argument, which the planner would compute a second time to estimate its rows.
    by_axis := knn._axis_summaries(axes_sql, training);
    RETURN (
        SELECT jsonb_object_agg(name, CASE cardinality(summaries) WHEN 1 THEN summaries[1] ELSE (
            SELECT jsonb_object_agg(statistic, jsonb_path_query_array(to_jsonb(summaries), ('$[*].' || statistic)::jsonpath))
            FROM jsonb_object_keys(summaries[1]) statistic) END)
        FROM (SELECT name, array_agg(summary ORDER BY ordinality) AS summaries
              FROM unnest(names, by_axis) WITH ORDINALITY axis (name, summary)
              GROUP BY name) features);
END $$;

-- Components are float32, so their differences from the first row's are exact, and neither overflow nor underflow.
CREATE OR REPLACE FUNCTION knn._vector_summary(col jsonb, training text, with_quartiles boolean) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    dims int := knn._feature_width(col);
    origin float8[];
    summary jsonb;
BEGIN
    EXECUTE format('SELECT %s::real[] FROM %s LIMIT 1', knn._vector_sql(col), training) INTO origin;
    EXECUTE format($query$
        SELECT jsonb_build_object(
            'mean', jsonb_agg($2[axis] + mean ORDER BY axis), 'std', jsonb_agg(std ORDER BY axis),
            'min', jsonb_agg(low ORDER BY axis), 'max', jsonb_agg(high ORDER BY axis),
            'median', jsonb_agg(quartiles[2] ORDER BY axis), 'iqr', jsonb_agg(quartiles[3] - quartiles[1] ORDER BY axis))
        FROM generate_series(1, $1) axis LEFT JOIN (
            SELECT axis, avg(x - $2[axis]) AS mean, stddev_pop(x - $2[axis]) AS std, min(x) AS low, max(x) AS high,
                   %s AS quartiles
            FROM (SELECT generate_series(1, $1) AS axis, unnest(%s::real[])::float8 AS x FROM %s) components
            GROUP BY axis
        ) axes USING (axis)
        $query$, CASE WHEN with_quartiles THEN 'percentile_cont(''{0.25,0.5,0.75}''::float8[]) WITHIN GROUP (ORDER BY x)'
                      ELSE 'NULL::float8[]' END, knn._vector_sql(col), training)
    INTO summary USING dims, origin;
    RETURN CASE WHEN with_quartiles THEN summary ELSE summary - '{median,iqr}'::text[] END;
END $$;

-- What `scaling` needs, and the shares of missing values: taken from `known` where it is there, and from the rows of `source` otherwise.
CREATE OR REPLACE FUNCTION knn._statistics_of(description jsonb, scaling text, source text, known jsonb, counts jsonb DEFAULT NULL,
                                   OUT statistics jsonb, OUT rows bigint, OUT total bigint, OUT labelled boolean)
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 SET jit = off AS $$
DECLARE
    needed jsonb := knn._needed_statistics(description, scaling);
    training text;
    batch jsonb[];
BEGIN
    SELECT * INTO rows, total, labelled FROM knn._count_rows(description, source, counts);
    training := knn._measurable_rows(description, source) || ' r' || CASE WHEN labelled THEN ' WHERE ' || knn._has_target(description) ELSE '' END;
    SELECT coalesce(jsonb_object_agg(key, value), '{}') INTO statistics
    FROM jsonb_each(known)
    WHERE knn._has_statistics(value, coalesce(needed -> key, CASE WHEN description -> 'features' ? key THEN jsonb '["missing"]' END));

    -- Each axis in a batch has a sort of its own, of 25 bytes a row up to work_mem. Together they hold about 100 MB.
    FOR batch IN
        SELECT array_agg(col)
        FROM (SELECT col, sum(knn._feature_width(col)) OVER (ROWS UNBOUNDED PRECEDING) - 1 AS last_axis
              FROM knn._feature_columns(description) col
              WHERE knn._feature_block(col) = 'numbers' AND needed ? (col ->> 'name') AND NOT statistics ? (col ->> 'name')) lacking
        GROUP BY last_axis / least(50, 1 + 100000000 / least(25 * (rows + 1), pg_size_bytes(current_setting('work_mem'))))
    LOOP
        statistics := statistics || knn._number_summaries(batch, training);
    END LOOP;
    SELECT statistics || coalesce(jsonb_object_agg(
        col ->> 'name', knn._vector_summary(col, training, with_quartiles => needed -> (col ->> 'name') ? 'median')), '{}')
    INTO statistics FROM knn._feature_columns(description) col
    WHERE knn._feature_block(col) = 'vectors' AND needed ? (col ->> 'name') AND NOT statistics ? (col ->> 'name');
    statistics := knn._with_missing_shares(description, statistics, source);
END $$;

CREATE OR REPLACE FUNCTION knn._summarise(description jsonb, scaling text) RETURNS jsonb LANGUAGE sql STABLE
RETURN (knn._statistics_of(description, scaling, knn._table_of(description), '{}')).statistics;
