-- Which features a query is compared on. It mirrors features/comparison.py.
--
-- A call's description may have `compared`, the columns of just some features. knn._space_of then gives the space of those.

-- The description for a call that names its features. A location's other column comes with either.
CREATE OR REPLACE FUNCTION knn._with_compared(description jsonb, features jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    dataset text := description ->> 'name';
    known text[] := knn._names(description -> 'features');
    names text[];
BEGIN
    IF (features @@ 'strict $.type() == "array" && $.size() > 0 && !exists($[*] ? (@.type() != "string"))') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('In a call on dataset "%s", features cannot be %s.', dataset, left(features::text, 80)),
            HINT = 'Name at least one feature, or leave it out to compare all.';
    END IF;
    names := knn._names(features);
    PERFORM knn._require_known(dataset, 'feature', names, known);
    names := names || ARRAY(SELECT col ->> 'name' FROM knn._feature_columns(description) col
                            WHERE col ->> 'companion_of' = ANY (names) OR col #>> '{companions,0,name}' = ANY (names));
    names := ARRAY(SELECT name FROM unnest(names) WITH ORDINALITY given (name, place) GROUP BY name ORDER BY min(place));
    RETURN CASE WHEN names = known THEN description ELSE description || jsonb_build_object('compared', names) END;
END $$;

-- A call's settings with its features, which is how they travel to knn._describe_with.
CREATE OR REPLACE FUNCTION knn._call_settings(settings jsonb, features text[]) RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN features IS NULL THEN settings ELSE coalesce(settings, '{}') || jsonb_build_object('features', features) END;

CREATE OR REPLACE FUNCTION knn._has_gaps(point knn._point) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN array_position(point.numbers, NULL) IS NOT NULL OR array_position(point.categories, NULL) IS NOT NULL;

-- The features that a point lacks.
CREATE OR REPLACE FUNCTION knn._gaps(space knn._space, point knn._point) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    gaps text[] := '{}';
    number int := 0;
    vector int := 0;
    category int := 0;
    col jsonb;
BEGIN
    FOREACH col IN ARRAY space.features LOOP
        CONTINUE WHEN col ? 'companion_of';
        IF knn._feature_block(col) = 'numbers' THEN
            number := number + knn._feature_width(col);
            CONTINUE WHEN point.numbers[number] IS NOT NULL;
        ELSIF knn._feature_block(col) = 'vectors' THEN
            vector := vector + 1;
            CONTINUE WHEN NOT (col ? 'embedding' AND knn._has_zero_vector(point.vectors[vector:vector]));
        ELSE
            category := category + 1;
            CONTINUE WHEN point.categories[category] IS NOT NULL;
        END IF;
        gaps := gaps || (col ->> 'name');
    END LOOP;
    RETURN gaps;
END $$;

-- Those of these features that a null leaves out. The Python client sends its own list. A fit of release 0.1 has no shares.
CREATE OR REPLACE FUNCTION knn._seldom_missing(description jsonb, features text[]) RETURNS text[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    listed jsonb := description -> 'seldom_missing';
    statistics jsonb := description #> '{fit,statistics}';
    seldom text[] := '{}';
    name text;
BEGIN
    FOREACH name IN ARRAY features LOOP
        IF listed IS NULL AND statistics -> name -> 'missing' IS NULL THEN
            statistics := knn._with_missing_shares(description, statistics, knn._table_of(description));
        END IF;
        IF coalesce(listed ? name, (statistics -> name ->> 'missing')::float8 <= @most_missing_share@) THEN
            seldom := seldom || name;
        END IF;
    END LOOP;
    RETURN seldom;
END $$;

-- The columns that a point with these gaps is compared on, and the features among them that it lacks all the same.
-- No stored row is like a query that lacks half of its features, so there every null means "unknown".
CREATE OR REPLACE FUNCTION knn._compared_features(space knn._space, gaps text[], seldom_missing text[]) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    features int := (SELECT count(*) FROM unnest(space.features) col WHERE NOT col ? 'companion_of');
    left_out text[] := CASE WHEN cardinality(seldom_missing) >= greatest(@least_sparse_gaps@, features / 2.0) THEN gaps ELSE seldom_missing END;
BEGIN
    RETURN jsonb_build_object(
        'compared', ARRAY(SELECT col ->> 'name' FROM unnest(space.features) col WHERE coalesce(col ->> 'companion_of', col ->> 'name') <> ALL (left_out)),
        'blank', ARRAY(SELECT gap FROM unnest(gaps) gap WHERE gap <> ALL (left_out)));
END $$;

-- A point with only the axes of the `compared` columns, and with nulls in those of the `blank` ones. Both are JSON lists.
CREATE OR REPLACE FUNCTION knn._narrowed_point(space knn._space, point knn._point, compared jsonb, blank jsonb) RETURNS knn._point
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    SELECT coalesce(array_agg(CASE WHEN NOT blank ? name THEN point.numbers[axis] END ORDER BY axis) FILTER (WHERE block = 'numbers'), '{}'),
           coalesce(array_agg(CASE WHEN blank ? name THEN point.vectors[axis] OPERATOR(@vector@.-) point.vectors[axis] ELSE point.vectors[axis] END
                              ORDER BY axis) FILTER (WHERE block = 'vectors'), '{}'),
           coalesce(array_agg(CASE WHEN NOT blank ? name THEN point.categories[axis] END ORDER BY axis) FILTER (WHERE block = 'categories'), '{}')
    INTO point.numbers, point.vectors, point.categories
    FROM (SELECT col ->> 'name' AS name, block, (row_number() OVER (PARTITION BY block ORDER BY place))::int AS axis
          FROM unnest(space.features) WITH ORDINALITY listed (col, place), knn._feature_block(col) block,
               generate_series(1, CASE block WHEN 'numbers' THEN knn._feature_width(col) ELSE 1 END)) axes
    WHERE compared ? name;
    RETURN point;
END $$;

-- What a calibration depends on beside the settings: null, or the columns compared and those that are blank, both sorted.
CREATE OR REPLACE FUNCTION knn._pattern(description jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN CASE WHEN jsonb_array_length(description -> 'compared') < jsonb_array_length(description -> 'features')
            THEN jsonb_build_array(ARRAY(SELECT name FROM unnest(knn._names(description -> 'compared')) name ORDER BY name COLLATE "C"),
                                   ARRAY(SELECT name FROM unnest(knn._names(description -> 'blank')) name ORDER BY name COLLATE "C")) END;

-- The description with the `compared` and `blank` that another role has given, if they name only features.
CREATE OR REPLACE FUNCTION knn._with_pattern(description jsonb, given jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN description || coalesce((SELECT jsonb_object_agg(key, given -> key) FROM unnest('{compared,blank}'::text[]) key
                                WHERE jsonb_typeof(given -> key) = 'array' AND description -> 'features' @> (given -> key)), '{}');

-- A point with its missing numbers filled.
CREATE OR REPLACE FUNCTION knn._filled_point(space knn._space, point knn._point) RETURNS knn._point LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    point.numbers := ARRAY(SELECT coalesce(number, fill) FROM unnest(point.numbers, space.fills) AS axes (number, fill));
    RETURN point;
END $$;
