-- A learned metric's map from a row's axes to its vector. It mirrors features/learned_metric.py.

CREATE OR REPLACE FUNCTION knn._raise_bad_metric(dataset text, problem text) RETURNS void LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RAISE invalid_parameter_value USING
        MESSAGE = format('The learned metric for dataset "%s" is not valid: %s.', dataset, problem),
        HINT = 'Learn it again.';
END $$;

-- A JSON list of `size` numbers, or with `rows` a list of so many such lists, as one flat array. What could underflow is 0.
CREATE OR REPLACE FUNCTION knn._metric_numbers(dataset text, what text, given jsonb, size int, rows int DEFAULT NULL) RETURNS float8[]
LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF rows IS NULL THEN
        given := jsonb_build_array(given);
    END IF;
    IF jsonb_path_match(given, 'strict $.type() == "array" && $.size() == $rows && !exists($[*] ? (@.type() != "array" || @.size() != $size))
                                && !exists($[*][*] ? (@.type() != "number" || @.abs() > 1e120))',
                        jsonb_build_object('rows', coalesce(rows, 1), 'size', size), silent => true) IS NOT TRUE THEN
        PERFORM knn._raise_bad_metric(dataset, format('%s must be %s%s finite numbers', what, rows || ' lists of ', size));
    END IF;
    RETURN ARRAY(SELECT CASE WHEN abs(number::numeric) < 1e-200 THEN 0 ELSE number::float8 END FROM jsonb_path_query(given, '$[*][*]') number);
END $$;

-- The map with one more curve.
CREATE OR REPLACE FUNCTION knn._with_curve(dataset text, map knn._learned_map, feature int, col jsonb, curve jsonb) RETURNS knn._learned_map
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    what text := format(' of "%s"', col ->> 'name');
    size int := jsonb_array_length('[]' || (curve -> 'knots'));
    knots float8[] := knn._metric_numbers(dataset, 'the knots' || what, curve -> 'knots', size);
BEGIN
    IF (size >= 2 AND knots = ARRAY(SELECT DISTINCT unnest(knots) ORDER BY 1) AND curve ->> 'axis' ~ '^[0-9]+$'
        AND jsonb_path_match(curve, '$.axis < $width && ($.period == null || $.period >= 1e-9 && $.period <= 1e100)',
                             jsonb_build_object('width', knn._feature_width(col)))) IS NOT TRUE THEN
        PERFORM knn._raise_bad_metric(dataset, format('a curve%s needs one of its axes, rising knots and a positive period or none', what));
    END IF;
    map.curves := map.curves || ARRAY[[feature, (curve ->> 'axis')::int, cardinality(map.knots) + 1, cardinality(map.knots) + size,
                                       cardinality(map.entries)]];
    map.periods := array_append(map.periods, (curve ->> 'period')::float8);
    map.knots := map.knots || knots;
    map.entries := map.entries || knn._metric_numbers(dataset, 'the missing value' || what, curve -> 'missing', map.outputs)
                               || knn._metric_numbers(dataset, 'the values' || what, curve -> 'values', map.outputs, size);
    RETURN map;
END $$;

-- Likewise a lookup. Its categories become the text that knn._category_sql gives. No measurable row has an infinite one.
CREATE OR REPLACE FUNCTION knn._with_lookup(dataset text, map knn._learned_map, feature int, col jsonb, term jsonb) RETURNS knn._learned_map
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    first int := cardinality(map.entries);
BEGIN
    map.entries := map.entries || knn._metric_numbers(dataset, format('the values of "%s"', col ->> 'name'), term -> 'values', map.outputs,
                                                      jsonb_array_length(term -> 'categories'));
    map.lookups := map.lookups || feature;
    map.categories := map.categories || (
        SELECT coalesce(jsonb_object_agg(concat_ws(':', feature, knn._query_category(dataset, col - '{base_type,na_is_missing}'::text[], category)),
                                         first + (place - 1) * map.outputs), '{}')
        FROM jsonb_array_elements(term -> 'categories') WITH ORDINALITY _ (category, place)
        WHERE col ->> 'type' <> 'float' OR jsonb_typeof(category) <> 'string');
    RETURN map;
END $$;

-- Likewise a matrix and its offset.
CREATE OR REPLACE FUNCTION knn._with_matrix(dataset text, map knn._learned_map, feature int, col jsonb, term jsonb) RETURNS knn._learned_map
LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    what text := format(' of "%s"', col ->> 'name');
    matrix float8[] := knn._metric_numbers(dataset, 'the matrix' || what, term -> 'matrix', map.outputs, knn._feature_width(col));
    weights float8[];
    length float8;
    direction @vector@.vector;
BEGIN
    map.matrices := map.matrices || feature;
    map.origin := ARRAY(SELECT so_far + added
                        FROM unnest(map.origin, knn._metric_numbers(dataset, 'the offset' || what, term -> 'offset', map.outputs)) _ (so_far, added));
    FOR output IN 1 .. map.outputs LOOP
        weights := ARRAY(SELECT matrix[i] FROM generate_series(output, cardinality(matrix), map.outputs) i);
        length := (SELECT sqrt(sum(knn._safe_multiply(weight, weight))) FROM unnest(weights) weight);
        weights := ARRAY(SELECT sign(weight) * knn._safe_divide(abs(weight), length) FROM unnest(weights) weight);
        direction := weights;
        map.lengths := map.lengths || length;
        map.directions := array_append(map.directions, direction);
        map.remainders := array_append(map.remainders, ARRAY(
            SELECT weight - rounded FROM unnest(weights, direction::real[]) _ (weight, rounded))::@vector@.vector);
    END LOOP;
    RETURN map;
END $$;

-- Checks a metric's JSON against its features' columns, and gives its map.
CREATE OR REPLACE FUNCTION knn._compiled_metric(dataset text, columns jsonb[], document jsonb) RETURNS knn._learned_map
LANGUAGE plpgsql STABLE AS $$
DECLARE
    map knn._learned_map := ROW(0, '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}', '{}');
    term jsonb;
    curve jsonb;
BEGIN
    IF (document ->> 'dims' ~ '^[1-9][0-9]{0,2}$'
        AND document @@ 'strict $.dims <= 256 && $.adjusts.type() == "boolean" && $.terms.type() == "object"') IS NOT TRUE THEN
        PERFORM knn._raise_bad_metric(dataset, 'it needs dims from 1 to 256, adjusts and terms');
    END IF;
    PERFORM knn._require_keys(dataset, 'feature', document -> 'terms', knn._column_names(to_jsonb(columns)));
    map.outputs := (document ->> 'dims')::int + (document -> 'adjusts')::boolean::int;
    map.origin := array_fill(0, ARRAY[map.outputs]);
    FOR feature IN 1 .. cardinality(columns) LOOP
        term := document -> 'terms' -> (columns[feature] ->> 'name');
        CONTINUE WHEN term IS NULL;
        CASE ARRAY[knn._feature_block(columns[feature]), 'array']
        WHEN ARRAY['numbers', jsonb_typeof(term -> 'curves')] THEN
            FOR curve IN SELECT jsonb_array_elements(term -> 'curves') LOOP
                map := knn._with_curve(dataset, map, feature, columns[feature], curve);
            END LOOP;
        WHEN ARRAY['categories', jsonb_typeof(term -> 'categories')] THEN
            map := knn._with_lookup(dataset, map, feature, columns[feature], term);
        WHEN ARRAY['vectors', jsonb_typeof(term -> 'matrix')] THEN
            map := knn._with_matrix(dataset, map, feature, columns[feature], term);
        ELSE
            PERFORM knn._raise_bad_metric(dataset, format('the term of "%s" is for another kind of feature', columns[feature] ->> 'name'));
        END CASE;
    END LOOP;
    RETURN map;
END $$;

-- A row's vector, and then its g. `slots` has the place in its block of each feature's first axis, or null to leave its term out.
-- Queries and stored rows both come here, so equal rows are exactly 0 apart.
CREATE OR REPLACE FUNCTION knn._learned_vector(map knn._learned_map, slots int[], numbers float8[], vectors @vector@.vector[], categories text[])
RETURNS float8[] LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE COST 20000 AS $$
DECLARE
    outputs int := map.outputs;
    total float8[] := map.origin;
    feature int;
    x float8;
    knot int;
    share float8;
    here int;  -- where the row to add begins in `entries`
    next int;
    vector @vector@.vector;
    norm float8;
    unit float8;
BEGIN
    FOR curve IN 1 .. cardinality(map.periods) LOOP
        CONTINUE WHEN slots[map.curves[curve][1]] IS NULL;
        x := numbers[slots[map.curves[curve][1]] + map.curves[curve][2]];
        x := coalesce(x - map.periods[curve] * floor(x / map.periods[curve]), x);
        here := map.curves[curve][5];
        share := 0;
        IF x IS NOT NULL THEN
            knot := greatest(width_bucket(x, map.knots[map.curves[curve][3] : map.curves[curve][4]]), 1);
            here := here + knot * outputs;
            knot := knot + map.curves[curve][3] - 1;
            IF knot < map.curves[curve][4] AND (x - map.knots[knot]) * 1e30::float8 > map.knots[knot + 1] - map.knots[knot] THEN
                share := (x - map.knots[knot]) / (map.knots[knot + 1] - map.knots[knot]);
            END IF;
        END IF;
        IF share = 0 THEN
            FOR d IN 1 .. outputs LOOP
                total[d] := total[d] + map.entries[here + d];
            END LOOP;
        ELSE
            next := here + outputs;
            FOR d IN 1 .. outputs LOOP
                total[d] := total[d] + (map.entries[here + d] * (1 - share) + map.entries[next + d] * share);
            END LOOP;
        END IF;
    END LOOP;

    FOREACH feature IN ARRAY map.lookups LOOP
        CONTINUE WHEN slots[feature] IS NULL;
        here := map.categories -> concat_ws(':', feature, categories[slots[feature]]);
        CONTINUE WHEN here IS NULL;
        FOR d IN 1 .. outputs LOOP
            total[d] := total[d] + map.entries[here + d];
        END LOOP;
    END LOOP;

    -- pgvector's inner product is float32. The law of cosines gives it in float64, for vectors of about the same length.
    FOR matrix IN 1 .. cardinality(map.matrices) LOOP
        vector := vectors[slots[map.matrices[matrix]]];
        norm := @vector@.vector_norm(vector);
        CONTINUE WHEN coalesce(norm, 0) = 0;
        unit := 8::float8 ^ round(ln(norm) / ln(8::float8));  -- a power of 2, so nothing is rounded
        IF unit <> 1 THEN
            vector := ARRAY(SELECT component / unit FROM unnest(vector::real[]) component);
        END IF;
        FOR d IN 1 .. outputs LOOP
            here := (matrix - 1) * outputs + d;
            total[d] := total[d] + unit * map.lengths[here] * (
                ((norm / unit) ^ 2 + @vector@.vector_norm(map.directions[here]) ^ 2
                 - knn._vector_distance('euclidean', vector, map.directions[here], 1) ^ 2) / 2
                + @vector@.inner_product(vector, map.remainders[here]));
        END LOOP;
    END LOOP;
    RETURN total;
END $$;

-- Equal for features, in this order, whose axes mean the same. A metric holds for as long as this does, whatever their names.
CREATE OR REPLACE FUNCTION knn._metric_shape(description jsonb, features text[]) RETURNS bigint LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN (SELECT jsonb_hash_extended(jsonb_agg(jsonb_build_array(
            col -> 'kind', knn._feature_width(col), col -> 'parameters',
            CASE WHEN col ->> 'kind' IN ('date', 'category') THEN col -> 'type' END) ORDER BY place), 0)
        FROM unnest(features) WITH ORDINALITY _ (name, place) LEFT JOIN knn._feature_columns(description) col ON col ->> 'name' = name);

-- A space's `learned`, for these columns of the description. A metric that a client has learned for one call is in the
-- description itself, as its `document`.
CREATE OR REPLACE FUNCTION knn._learned_reference(description jsonb, features jsonb[]) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    named jsonb := description -> 'learned_metric';
    names text[] := knn._names(named -> 'features');
    taken int[] := '{0, 0, 0}';  -- of each block
    slots int[];
    col jsonb;
    block int;
    place int;
BEGIN
    IF named ? 'document' THEN
        names := ARRAY(SELECT jsonb_object_keys(named #> '{document,terms}'));
        named := named || jsonb_build_object('dims', named #> '{document,dims}', 'adjusts', named #> '{document,adjusts}',
                                             'columns', ARRAY(SELECT knn._named_column(description, name) FROM unnest(names) name));
    END IF;
    slots := array_fill(NULL::int, ARRAY[cardinality(names)]);
    FOREACH col IN ARRAY features LOOP
        block := array_position('{numbers,vectors,categories}', knn._feature_block(col));
        place := array_position(names, col ->> 'name');
        IF place IS NOT NULL THEN
            slots[place] := taken[block] + 1;
        END IF;
        taken[block] := taken[block] + CASE block WHEN 1 THEN knn._feature_width(col) ELSE 1 END;
    END LOOP;
    RETURN named - '{features,shape}'::text[] || jsonb_build_object('dataset', description -> 'uuid', 'slots', slots::text);
END $$;

CREATE OR REPLACE FUNCTION knn._learned_map_of(learned jsonb) RETURNS knn._learned_map LANGUAGE plpgsql STABLE AS $$
DECLARE
    found_map knn._learned_map;
BEGIN
    IF learned ? 'document' THEN
        RETURN knn._compiled_metric(learned ->> 'dataset', ARRAY(SELECT jsonb_array_elements(learned -> 'columns')), learned -> 'document');
    END IF;
    found_map := (SELECT map FROM knn._metrics WHERE dataset = (learned ->> 'dataset')::uuid AND id = learned ->> 'id');
    IF found_map.outputs IS NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('Role "%s" may not read this learned metric, or the dataset no longer has it.', current_user),
            HINT = 'It takes a role that may read every row of the table.';
    END IF;
    RETURN found_map;
END $$;
