-- The feature space: a dataset's description turned into fill values, centres and factors.

-- A JSON number or list of numbers as an array, with null as 0.
CREATE OR REPLACE FUNCTION knn._float_list(value jsonb) RETURNS float8[]
LANGUAGE sql STABLE PARALLEL SAFE
RETURN array_replace(translate(('[]'::jsonb || value)::text, '[]', '{}')::float8[], NULL, 0);

CREATE OR REPLACE FUNCTION knn._center(scaling text, mean float8, low float8, median float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(CASE scaling WHEN 'minmax' THEN low WHEN 'robust' THEN median ELSE mean END, 0);

-- 0 marks an axis that is constant to within rounding, or all missing.
CREATE OR REPLACE FUNCTION knn._scale(scaling text, std float8, low float8, high float8, median float8, iqr float8)
RETURNS float8 LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN knn._varies(low, high) IS NOT TRUE THEN 0
            WHEN scaling = 'minmax' THEN high - low
            WHEN scaling = 'robust' AND iqr * 1e14 > abs(median) THEN iqr
            ELSE std END;

-- Hamming counts differences, whatever their size.
CREATE OR REPLACE FUNCTION knn._factor(metric text, weight float8, scale float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE metric WHEN 'hamming' THEN weight * sign(scale) ELSE knn._over(weight, scale) END;

CREATE OR REPLACE FUNCTION knn._vector_axes(metric text, scaling text, summary jsonb, weight jsonb, dims int,
                                 OUT centers float8[], OUT factors float8[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    weights float8[] := CASE jsonb_typeof(weight) WHEN 'array' THEN knn._float_list(weight)
                                                  ELSE array_fill(weight::float8, ARRAY[dims]) END;
    shared float8;
BEGIN
    centers := array_fill(0::float8, ARRAY[dims]);
    IF scaling = 'none' THEN
        factors := weights;
    ELSIF scaling = 'auto' THEN
        SELECT sqrt(sum(knn._times(std, std)) / dims) * sign(max(knn._scale('minmax', std, low, high, 0, 0)))
        INTO shared
        FROM unnest(knn._float_list(summary -> 'std'), knn._float_list(summary -> 'min'),
                    knn._float_list(summary -> 'max')) AS axis (std, low, high);
        factors := ARRAY(SELECT knn._factor(metric, each, coalesce(shared, 0)) FROM unnest(weights) AS each);
    ELSE
        SELECT array_agg(center), array_agg(knn._factor(metric, each, scale)) INTO centers, factors
        FROM (SELECT each, knn._center(scaling, mean, low, median), knn._scale(scaling, std, low, high, median, iqr)
              FROM unnest(weights, knn._float_list(summary -> 'mean'), knn._float_list(summary -> 'std'),
                          knn._float_list(summary -> 'min'), knn._float_list(summary -> 'max'),
                          knn._float_list(summary -> 'median'), knn._float_list(summary -> 'iqr'))
                  AS given (each, mean, std, low, high, median, iqr)
              OFFSET 0) AS axis (each, center, scale);
    END IF;
END $$;

CREATE OR REPLACE FUNCTION knn._space_of(description jsonb) RETURNS knn._space
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    settings jsonb := description -> 'settings';
    columns jsonb := description -> 'columns';
    chosen jsonb := description -> 'features';
    statistics jsonb := description #> '{fit,statistics}';
    weights jsonb := settings -> 'feature_weights';
    metric text := settings ->> 'metric';
    scaling text := settings ->> 'scaling';
    id_name text := description ->> 'id';
    target_name text := description ->> 'target';
    id jsonb;
    target jsonb;
    features jsonb[] := '{}';
    numbers text[] := '{}';
    unfilled text[] := '{}';
    vectors text[] := '{}';
    categories text[] := '{}';
    dims int[] := '{}';
    fills float8[] := '{}';
    centers float8[] := '{}';
    factors float8[] := '{}';
    vector_centers float8[];
    vector_factors float8[];
    penalties float8[] := '{}';
    col jsonb;
    name text;
    summary jsonb;
    weight jsonb;
    median float8;
    scale float8 := 1;
    axes record;
BEGIN
    FOR place IN 0 .. jsonb_array_length(columns) - 1 LOOP
        col := columns -> place;
        name := col ->> 'name';
        IF name = id_name THEN id := col; END IF;
        IF name = target_name THEN target := col; END IF;
        CONTINUE WHEN NOT chosen ? name;
        features := features || col;
        summary := statistics -> name;
        weight := coalesce(weights -> name, '1');

        IF col ? 'na_is_missing' THEN
            categories := categories || format('CASE WHEN %s = ANY (%L) THEN NULL ELSE %1$s END',
                                               knn._stored_value(col) || ' COLLATE "C"', knn._na_words());
            penalties := penalties || (knn._float_list(weight))[1];
        ELSIF col ->> 'kind' = 'category' THEN
            categories := categories || CASE WHEN col ->> 'type' IN ('text', 'integer', 'boolean')
                                             THEN knn._stored_value(col) || '::text'
                                             ELSE format('(%s + 0)::text', knn._stored_number(col)) END;
            penalties := penalties || (knn._float_list(weight))[1];
        ELSIF col ->> 'kind' = 'vector' THEN
            vectors := vectors || quote_ident(col ->> 'stored');
            dims := dims || (col ->> 'dims')::int;
            axes := knn._vector_axes(
                metric, CASE WHEN scaling = 'auto' AND jsonb_array_length(chosen) = 1 THEN 'none' ELSE scaling END,
                summary, weight, (col ->> 'dims')::int);
            vector_centers := vector_centers || axes.centers;
            vector_factors := vector_factors || axes.factors;
        ELSE
            median := coalesce((summary ->> 'median')::float8, 0);
            fills := fills || median;
            unfilled := unfilled || knn._stored_number(col);
            numbers := numbers || format('coalesce(%s, %L)', unfilled[cardinality(unfilled)], median);
            IF scaling = 'none' THEN
                centers := centers || 0::float8;
            ELSE
                centers := centers || knn._center(scaling, (summary ->> 'mean')::float8, (summary ->> 'min')::float8, median);
                scale := knn._scale(scaling, (summary ->> 'std')::float8, (summary ->> 'min')::float8,
                                    (summary ->> 'max')::float8, median, (summary ->> 'iqr')::float8);
            END IF;
            factors := factors || knn._factor(metric, (weight ->> 0)::float8, scale);
        END IF;
    END LOOP;

    RETURN ROW(
        description ->> 'name', knn._table_of(description), (description #>> '{fit,rows}')::bigint,
        id, target, features,
        CASE WHEN metric IN ('euclidean', 'manhattan') THEN 'minkowski' ELSE metric END,
        CASE metric WHEN 'minkowski' THEN (settings ->> 'p')::float8 WHEN 'manhattan' THEN 1 ELSE 2 END::float8,
        numbers, vectors, categories, dims, fills,
        centers || vector_centers || array_fill(0::float8, ARRAY[2 * cardinality(penalties)]),
        factors || vector_factors || penalties || penalties, unfilled);
END $$;
