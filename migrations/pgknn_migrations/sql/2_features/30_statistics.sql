-- The summary of the training rows, from which any scaling follows. It equals features/scaling.py.

-- Whether two values differ by more than rounding.
CREATE OR REPLACE FUNCTION knn._varies(one float8, other float8) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN abs(one - other) * 1e14 > greatest(abs(one), abs(other));

-- The statistics to keep for each feature. A vector's are costly, so it has only those that the scaling reads.
CREATE OR REPLACE FUNCTION knn._needs(description jsonb, scaling text) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_object_agg(col ->> 'name', '["mean", "std", "min", "max"]'::jsonb
            || CASE WHEN col ->> 'kind' <> 'vector' OR scaling = 'robust' THEN '["median", "iqr"]'::jsonb ELSE '[]' END), '{}')
        FROM knn._feature_columns(description) col
        WHERE col ->> 'kind' IN ('number', 'date') OR (col ->> 'kind' = 'vector' AND scaling <> 'none'
            AND NOT (scaling = 'auto' AND jsonb_array_length(description -> 'features') = 1)));
END $$;

CREATE OR REPLACE FUNCTION knn._meets(summary jsonb, need jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(summary ? (need ->> -1), false);  -- the last that is needed comes with those before it

-- SQL for whether the row `r` has a target.
CREATE OR REPLACE FUNCTION knn._has_target(description jsonb) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce('(' || knn._field(knn._column_in_role(description, 'target')) || ' IS NOT NULL)', 'false');

-- Statistics come from the rows with a target (`labelled`), or from all when none has one.
CREATE OR REPLACE FUNCTION knn._count_rows(description jsonb, source text, census jsonb DEFAULT NULL,
                                OUT rows bigint, OUT total bigint, OUT labelled boolean)
LANGUAGE plpgsql STABLE AS $$
BEGIN
    rows := census ->> 'labelled';
    total := census ->> 'rows';
    IF rows + total IS NULL THEN
        EXECUTE format('SELECT count(*) FILTER (WHERE %s), count(*) FROM %s r', knn._has_target(description), source)
        INTO rows, total;
    END IF;
    labelled := rows > 0;
    rows := CASE WHEN labelled THEN rows ELSE total END;
END $$;

-- `mean` and `square` are those of the rows' distances from the median, in steps of this size.
CREATE OR REPLACE FUNCTION knn._number_summary(quartiles float8[], step float8, mean float8, square float8) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE AS $$
BEGIN
    RETURN jsonb_build_object('mean', quartiles[3] + mean * step, 'std', sqrt(abs(square - mean * mean)) * step,
                              'min', quartiles[1], 'max', quartiles[5],
                              'median', quartiles[3], 'iqr', quartiles[4] - quartiles[2]);
END $$;

-- One pass takes quartiles, and a second takes moments around the median. Those are summed as integers of 62 bits,
-- which is exact, so that neither the number of rows nor their order adds to the rounding.
CREATE OR REPLACE FUNCTION knn._number_summaries(columns jsonb[], training text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    quartiles text[];
    pairs text;
    summaries jsonb;
BEGIN
    EXECUTE format('SELECT ARRAY[%s] FROM %s', (
        SELECT string_agg(format('percentile_cont(''{0,0.25,0.5,0.75,1}''::float8[]) WITHIN GROUP (ORDER BY %s)::text',
                                 knn._stored_number(col)), ', ')
        FROM unnest(columns) col), training) INTO quartiles;
    SELECT string_agg(format(
        '%L, knn._number_summary(%L, %L, avg((%s * 2147483648)::bigint) / 2147483648, avg((%4$s * %4$s)::bigint))',
        col ->> 'name', five, step, steps), ', ')
    INTO pairs
    FROM unnest(columns, quartiles) given (col, listed), CAST(listed AS float8[]) five,
        -- A power of two, so dividing by it is exact. The range spans up to 2^31 of them.
        power(2, ceil(ln(greatest(five[5] - five[1], 1e-280)) / ln(2::float8)) - 31) step,
        -- The term added is too small to count, and swallows differences that would underflow, which Postgres refuses.
        format('((%s - %L + %L) / %L)', knn._stored_number(col), five[3], step / 1e12, step) steps;
    EXECUTE format('SELECT jsonb_build_object(%s) FROM %s', pairs, training) INTO summaries;
    RETURN summaries;
END $$;

-- Components are float32, so their differences from the first row's are exact, and neither overflow nor underflow.
CREATE OR REPLACE FUNCTION knn._vector_summary(col jsonb, training text, with_quartiles boolean) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    dims int := col ->> 'dims';
    origin float8[];
    summary jsonb;
BEGIN
    EXECUTE format('SELECT %s::real[] FROM %s LIMIT 1', knn._field(col), training) INTO origin;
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
                      ELSE 'NULL::float8[]' END, knn._field(col), training)
    INTO summary USING dims, origin;
    RETURN CASE WHEN with_quartiles THEN summary ELSE summary - '{median,iqr}'::text[] END;
END $$;

-- What `scaling` needs: taken from `known` where it is there, and from the rows of `source` otherwise.
CREATE OR REPLACE FUNCTION knn._statistics_of(description jsonb, scaling text, source text, known jsonb, census jsonb DEFAULT NULL,
                                   OUT statistics jsonb, OUT rows bigint, OUT total bigint, OUT labelled boolean)
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 SET jit = off AS $$
DECLARE
    needs jsonb := knn._needs(description, scaling);
    training text;
    batch jsonb[];
BEGIN
    SELECT * INTO rows, total, labelled FROM knn._count_rows(description, source, census);
    training := source || ' r' || CASE WHEN labelled THEN ' WHERE ' || knn._has_target(description) ELSE '' END;
    SELECT coalesce(jsonb_object_agg(key, value), '{}') INTO statistics
    FROM jsonb_each(known) WHERE knn._meets(value, needs -> key);

    -- Each column in a batch has a sort of its own, so together they hold no more than about 100 MB.
    FOR batch IN
        SELECT array_agg(col)
        FROM (SELECT col, row_number() OVER () - 1 AS place FROM knn._feature_columns(description) col
              WHERE col ->> 'kind' IN ('number', 'date') AND NOT statistics ? (col ->> 'name')) lacking
        GROUP BY place / least(50, 1 + 4000000 / (rows + 1))
    LOOP
        statistics := statistics || knn._number_summaries(batch, training);
    END LOOP;
    SELECT statistics || coalesce(jsonb_object_agg(col ->> 'name', knn._vector_summary(col, training, scaling = 'robust')), '{}')
    INTO statistics FROM knn._feature_columns(description) col
    WHERE col ->> 'kind' = 'vector' AND needs ? (col ->> 'name') AND NOT statistics ? (col ->> 'name');
END $$;

CREATE OR REPLACE FUNCTION knn._summarise(description jsonb, scaling text) RETURNS jsonb LANGUAGE sql STABLE
RETURN (knn._statistics_of(description, scaling, knn._table_of(description), '{}')).statistics;
