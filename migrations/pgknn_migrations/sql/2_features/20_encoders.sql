-- The encoders: how each kind of feature maps a column onto axes. They mirror features/encoders.py.
--
-- Everything else knows only blocks and axes, so a new kind adds its cases here. `col` is the column's description,
-- whose `parameters` are the kind's own. A feature's axes count from 0. What runs for each number axis in every search
-- is a plain SQL expression, which Postgres inlines.

-- The `kind` that the option `categorical` declares for a column, or null to go by its type. knn._with_kinds gives the others.
CREATE OR REPLACE FUNCTION knn._declared_kind(col jsonb, options jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN options -> 'categorical' ? (col ->> 'name') AND col ->> 'type' <> 'vector' THEN jsonb '{"kind": "category"}' END;

-- The array of knn._point that holds the feature: 'numbers', 'vectors' or 'categories'. Null if it cannot be a feature.
CREATE OR REPLACE FUNCTION knn._feature_block(col jsonb) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE col ->> 'kind' WHEN 'number' THEN 'numbers'
                           WHEN 'date' THEN 'numbers'
                           WHEN 'vector' THEN 'vectors'
                           WHEN 'category' THEN 'categories'
                           WHEN 'text' THEN 'vectors'
                           WHEN 'ordinal' THEN 'numbers'
                           WHEN 'cyclic' THEN 'numbers'
                           WHEN 'location' THEN 'numbers' END;

-- The number of axes. A companion has none. Nothing is embedded until a text's model is recorded, so any number will do till then.
CREATE OR REPLACE FUNCTION knn._feature_width(col jsonb) RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE col ->> 'kind' WHEN 'vector' THEN (col ->> 'dims')::int WHEN 'cyclic' THEN 2
                           WHEN 'text' THEN coalesce((col #>> '{parameters,dims}')::int, 1)
                           WHEN 'location' THEN CASE WHEN col ? 'companion_of' THEN 0 ELSE 3 END ELSE 1 END;

-- The names of the statistics to store, or null to leave the feature unscaled. A vector's are costly, so it has only
-- those that the scaling reads.
CREATE OR REPLACE FUNCTION knn._feature_statistics(col jsonb, scaling text, is_only_feature boolean) RETURNS jsonb
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE knn._feature_block(col)
    WHEN 'categories' THEN NULL
    WHEN 'vectors' THEN CASE WHEN scaling = 'none' OR scaling = 'auto' AND is_only_feature THEN NULL
                             WHEN scaling = 'robust' THEN '["mean", "std", "min", "max", "median", "iqr"]'::jsonb
                             ELSE '["mean", "std", "min", "max"]' END
    ELSE CASE WHEN NOT col ? 'companion_of' THEN '["mean", "std", "min", "max", "median", "iqr"]'::jsonb END END;

-- SQL for one axis of a stored row in the numbers block: a float8, null where the value is missing.
CREATE OR REPLACE FUNCTION knn._axis_sql(col jsonb, axis int) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN col ? 'parameters' THEN knn._declared_axis_sql(col, axis) ELSE knn._number_sql(col) END;

-- The same axis of a query's value. For a feature of several columns that is a list of their values.
CREATE OR REPLACE FUNCTION knn._query_axis(dataset text, col jsonb, value jsonb, axis int) RETURNS float8 LANGUAGE sql STABLE
RETURN CASE WHEN col ? 'parameters' THEN knn._declared_query_axis(dataset, col, value, axis) ELSE knn._json_number(dataset, col, value) END;

-- Its centre and scale, from the feature's summary statistics. Only cosine reads the centre.
CREATE OR REPLACE FUNCTION knn._axis_center(summary jsonb, scaling text, axis int) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(knn._statistic(summary, knn._center_statistic(scaling), axis), 0);

CREATE OR REPLACE FUNCTION knn._axis_scale(col jsonb, summary jsonb, scaling text, axis int) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN knn._is_round(col) THEN knn._sphere_scale(summary, scaling, knn._feature_width(col))
            ELSE knn._summary_scale(summary, scaling, axis) END;

-- What stands in for a missing value.
CREATE OR REPLACE FUNCTION knn._axis_fill(col jsonb, summary jsonb, axis int) RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(knn._statistic(summary, CASE WHEN knn._is_round(col) THEN 'mean' ELSE 'median' END, axis), 0);

-- SQL for a stored row's feature in the vectors block. It is null only in a row that cannot be measured.
CREATE OR REPLACE FUNCTION knn._vector_sql(col jsonb) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN col ? 'cast' THEN format(knn._vector_format(col), quote_ident(col ->> 'stored'))
            WHEN col ? 'embedding' THEN knn._embedding_sql(col) ELSE quote_ident(col ->> 'stored') END;

-- The vector of a query's value, which is jsonb, an array or a vector.
CREATE OR REPLACE FUNCTION knn._query_vector(dataset text, col jsonb, value anyelement) RETURNS @vector@.vector
LANGUAGE plpgsql STABLE AS $$
DECLARE
    parsed @vector@.vector;
    problem text;
BEGIN
    IF col ? 'embedding' AND pg_typeof(value) = 'jsonb'::regtype THEN
        parsed := CASE WHEN jsonb_typeof(value) <> 'array' THEN knn._stored_embedding(dataset, col, value #>> '{}') END;
        IF parsed IS NOT NULL THEN
            RETURN parsed;
        END IF;
    END IF;
    BEGIN
        IF pg_typeof(value) = 'jsonb'::regtype THEN
            parsed := knn._vector_text(value)::@vector@.vector;
        ELSE
            parsed := value::@vector@.vector;
        END IF;
    EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
        problem := left(SQLERRM, 120);
    END;
    IF @vector@.vector_dims(parsed) = knn._feature_width(col) THEN
        RETURN parsed;
    END IF;
    RAISE invalid_parameter_value USING
        MESSAGE = format('Feature %L of dataset %L is a vector of %s numbers, but the query has %s',
                         col ->> 'name', dataset, knn._feature_width(col),
                         coalesce(@vector@.vector_dims(parsed)::text, 'something else (' || problem || ')', 'null')),
        HINT = 'Give that many finite numbers, as an array or a vector.';
END $$;

-- Whether all components share one scale, which keeps the vector's geometry.
CREATE OR REPLACE FUNCTION knn._has_shared_scale(col jsonb, scaling text) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN knn._feature_block(col) = 'vectors' AND scaling = 'auto';

-- The centre and scale of each component.
CREATE OR REPLACE FUNCTION knn._vector_scaling(col jsonb, summary jsonb, scaling text, OUT centers float8[], OUT scales float8[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    width int := knn._feature_width(col);
    center float8[];
    std float8[] := knn._float_array(summary -> 'std');
    low float8[] := knn._float_array(summary -> 'min');
    high float8[] := knn._float_array(summary -> 'max');
    median float8[] := knn._float_array(summary -> 'median');
    iqr float8[] := knn._float_array(summary -> 'iqr');
    shared float8;
BEGIN
    IF knn._has_shared_scale(col, scaling) THEN
        SELECT sqrt(sum(knn._safe_multiply(std[i], std[i])) / width) * bool_or(knn._varies(low[i], high[i]))::int
        INTO shared FROM generate_series(1, width) AS i;
        centers := array_fill(0::float8, ARRAY[width]);
        scales := array_fill(coalesce(shared, 0), ARRAY[width]);
    ELSE
        center := knn._float_array(summary -> knn._center_statistic(scaling));
        SELECT array_agg(coalesce(center[i], 0)), array_agg(knn._scale(scaling, std[i], low[i], high[i], median[i], iqr[i]))
        INTO centers, scales FROM generate_series(1, width) AS i;
    END IF;
END $$;

-- SQL for a stored row's feature in the categories block, as text. Null is a category like any other.
CREATE OR REPLACE FUNCTION knn._category_sql(col jsonb) RETURNS text LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
BEGIN
    IF col ? 'na_is_missing' THEN
        RETURN format('CASE WHEN %s = ANY (%L) THEN NULL ELSE %1$s END', knn._value_sql(col) || ' COLLATE "C"', knn._na_words());
    ELSIF col ->> 'type' IN ('text', 'integer', 'boolean') THEN
        RETURN knn._value_sql(col) || '::text';
    END IF;
    RETURN format('(%s + 0)::text', knn._number_sql(col));  -- adding 0 turns -0 into 0
END $$;

-- The category that a value of the column stands for.
CREATE OR REPLACE FUNCTION knn._category(col jsonb, value text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN col ? 'na_is_missing' AND value = ANY (knn._na_words()) THEN NULL ELSE value END;

-- The category of a query's value.
CREATE OR REPLACE FUNCTION knn._query_category(dataset text, col jsonb, value jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    parsed text;
BEGIN
    IF col ->> 'type' NOT IN ('text', 'integer', 'boolean') THEN
        RETURN knn._parse_number(dataset, col, value);
    END IF;
    parsed := knn._parse_value(dataset, col, value);
    RETURN knn._category(col, parsed);
END $$;
