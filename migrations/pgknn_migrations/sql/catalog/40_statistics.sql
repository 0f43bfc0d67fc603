-- The summary of the training rows, from which any scaling follows. It equals model/statistics.py.

-- The statistics to keep for each feature. A vector's are costly, so it has only those that the scaling reads.
CREATE FUNCTION knn._needs(description jsonb, scaling text) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN (
        SELECT coalesce(jsonb_object_agg(col ->> 'name', '["mean", "std", "min", "max"]'::jsonb
            || CASE WHEN col ->> 'kind' <> 'vector' OR scaling = 'robust' THEN '["median", "iqr"]'::jsonb ELSE '[]' END), '{}')
        FROM knn._feature_columns(description) col
        WHERE col ->> 'kind' IN ('number', 'date') OR (col ->> 'kind' = 'vector' AND scaling <> 'none'
            AND NOT (scaling = 'auto' AND jsonb_array_length(description -> 'features') = 1)));
END $$;

CREATE FUNCTION knn._meets(summary jsonb, need jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(summary ? (need ->> -1), false);  -- the last that is needed comes with those before it

-- SQL for whether the row `r` has a target.
CREATE FUNCTION knn._has_target(description jsonb) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce('(' || knn._field(knn._column_in_role(description, 'target')) || ' IS NOT NULL)', 'false');

-- Statistics come from the rows with a target (`labelled`), or from all when none has one.
CREATE FUNCTION knn._count_rows(description jsonb, source text, census jsonb DEFAULT NULL,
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

-- Postgres raises where a product or quotient underflows, so what would is first made 0.
CREATE FUNCTION knn._flushed(value float8, below float8) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN abs(value) < below THEN 0 ELSE value END;

CREATE FUNCTION knn._quantile(ordered float8[], share float8) RETURNS float8 LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    place float8 := 1 + share * (cardinality(ordered) - 1);
    below float8 := ordered[floor(place)];
BEGIN
    RETURN below + knn._flushed(ordered[ceil(place)] - below, 2e-323) * (place - floor(place));
END $$;

-- Sums are taken around the median and block by block, which keeps rounding as low as numpy's pairwise sums do.
CREATE FUNCTION knn._number_summary(numbers float8[]) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    ordered float8[] := ARRAY(SELECT x FROM (SELECT unnest(numbers) AS x) given WHERE x IS NOT NULL ORDER BY x);
    rows int := cardinality(ordered);
    median float8 := knn._quantile(ordered, 0.5);
    mean float8;
    variance float8;
BEGIN
    WITH blocks AS (
        SELECT count(*) AS size, avg(x - median) AS center, var_pop(x - median) AS spread
        FROM (SELECT unnest(ordered) AS x, generate_series(0, rows - 1) / 1024 AS block) placed
        GROUP BY block  -- slicing instead would copy the whole array for each
    ), overall AS (SELECT knn._flushed(sum(size * center), 1e-310) / rows AS shift FROM blocks)
    SELECT median + shift,
           knn._flushed(sum(size * (spread + knn._flushed(center - shift, 1e-160) ^ 2)), 1e-310) / rows
    INTO mean, variance FROM blocks, overall GROUP BY shift;
    RETURN jsonb_build_object('mean', mean, 'std', sqrt(variance), 'min', ordered[1], 'max', ordered[rows],
                              'median', median, 'iqr', knn._quantile(ordered, 0.75) - knn._quantile(ordered, 0.25));
END $$;

-- Components are float32, so their differences from the first row's are exact, and neither overflow nor underflow.
CREATE FUNCTION knn._vector_summary(col jsonb, training text, with_quartiles boolean) RETURNS jsonb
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
CREATE FUNCTION knn._statistics_of(description jsonb, scaling text, source text, known jsonb, census jsonb DEFAULT NULL,
                                   OUT statistics jsonb, OUT rows bigint, OUT total bigint, OUT labelled boolean)
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 SET jit = off AS $$
DECLARE
    needs jsonb := knn._needs(description, scaling);
    training text;
    pass record;
    summaries jsonb;
BEGIN
    SELECT * INTO rows, total, labelled FROM knn._count_rows(description, source, census);
    training := source || ' r' || CASE WHEN labelled THEN ' WHERE ' || knn._has_target(description) ELSE '' END;
    SELECT coalesce(jsonb_object_agg(key, value), '{}') INTO statistics
    FROM jsonb_each(known) WHERE knn._meets(value, needs -> key);

    -- One pass gathers as many columns as fit in about 64 MB.
    FOR pass IN
        SELECT string_agg(format('%L, knn._number_summary(array_agg(%s))', col ->> 'name', knn._measure(col)), ', ') AS pairs
        FROM (SELECT col, row_number() OVER () AS place FROM knn._feature_columns(description) col
              WHERE col ->> 'kind' IN ('number', 'date') AND NOT statistics ? (col ->> 'name')) lacking
        GROUP BY place / least(50, 1 + 8000000 / (rows + 1))
    LOOP
        EXECUTE format('SELECT jsonb_build_object(%s) FROM %s', pass.pairs, training) INTO summaries;
        statistics := statistics || summaries;
    END LOOP;
    SELECT statistics || coalesce(jsonb_object_agg(col ->> 'name', knn._vector_summary(col, training, scaling = 'robust')), '{}')
    INTO statistics FROM knn._feature_columns(description) col
    WHERE col ->> 'kind' = 'vector' AND needs ? (col ->> 'name') AND NOT statistics ? (col ->> 'name');
END $$;

CREATE FUNCTION knn._summarise(description jsonb, scaling text) RETURNS jsonb LANGUAGE sql STABLE
RETURN (knn._statistics_of(description, scaling, knn._table_name(description ->> 'name'), '{}')).statistics;
