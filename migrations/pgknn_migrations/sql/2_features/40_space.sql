-- The feature space: statistics and settings turned into fill values, centres and factors. It mirrors features/space.py.

-- What a difference on an axis is multiplied by. Hamming counts differences, whatever their size.
CREATE OR REPLACE FUNCTION knn._factor(metric text, weight float8, scale float8) RETURNS float8
LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE metric WHEN 'hamming' THEN weight * sign(scale) ELSE knn._safe_divide(weight, scale) END;

-- The centres and factors of one feature in the vectors block. `weight` is a number, or a list with one for each axis.
CREATE OR REPLACE FUNCTION knn._vector_factors(col jsonb, summary jsonb, scaling text, metric text, weight jsonb,
                                    OUT centers float8[], OUT factors float8[])
LANGUAGE plpgsql STABLE AS $$
DECLARE
    weights float8[] := CASE jsonb_typeof(weight) WHEN 'array' THEN knn._float_array(weight)
                                                  ELSE array_fill(weight::float8, ARRAY[knn._feature_width(col)]) END;
    scaled record;
BEGIN
    IF scaling = 'none' THEN
        centers := array_fill(0::float8, ARRAY[cardinality(weights)]);
        factors := weights;
    ELSE
        scaled := knn._vector_scaling(col, summary, scaling);
        centers := scaled.centers;
        factors := ARRAY(SELECT knn._factor(metric, axis.weight, axis.scale)
                         FROM unnest(weights, scaled.scales) AS axis (weight, scale));
    END IF;
END $$;

-- The weight of a feature: a number, a list or null. Any of its columns may name it.
CREATE OR REPLACE FUNCTION knn._feature_weight(col jsonb, weights jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN coalesce(weights -> (col ->> 'name'), weights -> (col #>> '{companions,0,name}'));

-- A circle or sphere that is the only feature with any weight is not scaled, and is measured along itself. A missing one lies at
-- its centre, which is near no row.
CREATE OR REPLACE FUNCTION knn._with_lone_sphere(space knn._space, weights jsonb) RETURNS knn._space
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    col jsonb;
    lone jsonb;
    weight float8;
    axes int := 0;
    first_axis int;
BEGIN
    FOREACH col IN ARRAY space.features LOOP
        IF NOT col ? 'companion_of' AND coalesce(knn._feature_weight(col, weights), '1') @? '$ ? (@ > 0)' THEN
            IF lone IS NOT NULL OR NOT knn._is_round(col) THEN
                RETURN space;
            END IF;
            lone := col;
            first_axis := axes + 1;
        END IF;
        axes := axes + CASE knn._feature_block(col) WHEN 'numbers' THEN knn._feature_width(col) ELSE 0 END;
    END LOOP;
    IF lone IS NOT NULL THEN
        weight := coalesce(knn._feature_weight(lone, weights)::float8, 1);
        SELECT 'minkowski', 2, knn._safe_multiply(weight, knn._feature_radius(lone)) INTO space.metric, space.p, space.radius;
        FOR axis IN first_axis .. first_axis + knn._feature_width(lone) - 1 LOOP
            space.factors[axis] := weight;
            space.fills[axis] := 0;
            space.numbers[axis] := format('coalesce(%s, 0)', space.unfilled[axis]);
        END LOOP;
    END IF;
    RETURN space;
END $$;

-- The columns that are no features, and then those of the features that a call compares, in its order.
CREATE OR REPLACE FUNCTION knn._compared_columns(description jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    features jsonb := description -> 'features';
    compared text[] := knn._names(description -> 'compared');
BEGIN
    RETURN (SELECT jsonb_agg(col ORDER BY array_position(compared, col ->> 'name')) FROM jsonb_array_elements(description -> 'columns') col
            WHERE col ->> 'name' = ANY (compared) OR NOT features ? (col ->> 'name') OR col -> 'name' = description -> 'id');
END $$;

CREATE OR REPLACE FUNCTION knn._space_of(description jsonb) RETURNS knn._space
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    settings jsonb := description -> 'settings';
    columns jsonb := CASE WHEN description ? 'compared' THEN knn._compared_columns(description) ELSE description -> 'columns' END;
    feature_names jsonb := coalesce(description -> 'compared', description -> 'features');
    is_only_feature boolean := jsonb_array_length(description -> 'features') = 1;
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
    is_scaled boolean;
    fill float8;
    scale float8;
    axis_weight float8;
    components record;
    has_sphere boolean := false;
    space knn._space;
BEGIN
    IF metric = 'learned' AND NOT description ? 'learned_metric' THEN  -- it is yet to be learned
        metric := 'euclidean';
    ELSIF metric = 'learned' THEN  -- it takes the axes as they are, with nothing filled in
        scaling := 'none';
        weights := NULL;
    END IF;
    FOR i IN 0 .. jsonb_array_length(columns) - 1 LOOP
        col := columns -> i;
        name := col ->> 'name';
        IF name = id_name THEN id := col; END IF;
        IF name = target_name THEN target := col; END IF;
        CONTINUE WHEN NOT feature_names ? name;
        features := array_append(features, col);
        summary := statistics -> name;
        weight := knn._feature_weight(col, weights);
        is_scaled := scaling <> 'none' AND knn._feature_statistics(col, scaling, is_only_feature) IS NOT NULL;

        CASE knn._feature_block(col)
        WHEN 'numbers' THEN
            has_sphere := has_sphere OR knn._is_round(col);
            FOR axis IN 0 .. knn._feature_width(col) - 1 LOOP
                fill := CASE WHEN metric <> 'learned' THEN knn._axis_fill(col, summary, axis) END;
                fills := fills || fill;
                unfilled := unfilled || knn._axis_sql(col, axis);
                numbers := numbers || format('coalesce(%s, %L)', unfilled[cardinality(unfilled)], fill);
                centers := centers || CASE WHEN is_scaled THEN knn._axis_center(summary, scaling, axis) ELSE 0 END;
                scale := CASE WHEN is_scaled THEN knn._axis_scale(col, summary, scaling, axis) ELSE 1 END;
                axis_weight := coalesce(coalesce(weight ->> axis, weight ->> 0)::float8, 1);
                factors := factors || knn._factor(metric, axis_weight, scale);
            END LOOP;
        WHEN 'vectors' THEN
            vectors := vectors || knn._vector_sql(col);
            dims := dims || knn._feature_width(col);
            components := knn._vector_factors(col, summary, CASE WHEN is_scaled THEN scaling ELSE 'none' END, metric,
                                              coalesce(weight, '1'));
            vector_centers := vector_centers || components.centers;
            vector_factors := vector_factors || components.factors;
        WHEN 'categories' THEN
            categories := categories || knn._category_sql(col);
            penalties := penalties || coalesce((weight ->> 0)::float8, 1);
        END CASE;
    END LOOP;

    space := ROW(
        description ->> 'name', knn._table_of(description), (description #>> '{fit,rows}')::bigint,
        id, target, features,
        CASE WHEN metric IN ('euclidean', 'manhattan') THEN 'minkowski' ELSE metric END,
        CASE metric WHEN 'minkowski' THEN (settings ->> 'p')::float8 WHEN 'manhattan' THEN 1 ELSE 2 END::float8,
        numbers, vectors, categories, dims, fills,
        centers || vector_centers || array_fill(0::float8, ARRAY[2 * cardinality(penalties)]),
        factors || vector_factors || penalties || penalties, unfilled,
        CASE WHEN description ? 'partition_by' THEN knn._column_in_role(description, 'partition_by') END,
        knn._measurable(description), NULL::knn._visible_row[], NULL::float8, NULL::jsonb);
    IF metric = 'learned' THEN
        space.learned := knn._learned_reference(description, features);
    END IF;
    IF has_sphere AND metric IN ('euclidean', 'manhattan', 'minkowski', 'chebyshev') THEN
        RETURN knn._with_lone_sphere(space, weights);
    END IF;
    RETURN space;
END $$;
