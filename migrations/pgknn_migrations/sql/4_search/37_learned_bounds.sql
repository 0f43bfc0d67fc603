-- A lower bound on the learned distance, for a scan that cannot look its rows' vectors up: there is no encoding, its tail is
-- long, or the query leaves features out. pgvector sums the terms in float32, at a tenth of what knn._learned_vector costs.

-- Whether a tail is long enough to be worth bounding. A search of a partition measures only its own share.
CREATE OR REPLACE FUNCTION knn._is_long_tail(space knn._space, tail text[]) RETURNS boolean LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN cardinality(tail) > 250 AND space.partition_column IS NULL;

-- The first `dims` numbers of the row of entries that begins at `here`.
CREATE OR REPLACE FUNCTION knn._entry_vector(entries float8[], here int, dims int) RETURNS @vector@.vector LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN entries[here + 1 : here + dims]::@vector@.vector;

-- SQL for each curve and lookup of a stored row that has a slot, as a vector, and the greatest length that it can have.
CREATE OR REPLACE FUNCTION knn._float32_terms(map knn._learned_map, space knn._space) RETURNS TABLE (term text, max_length float8)
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    slots int[] := space.learned ->> 'slots';
    dims int := space.learned -> 'dims';
    entries float8[] := map.entries;
    knots float8[];
    rows @vector@.vector[];
    x text;
    segment text;
    feature int;
    places jsonb;
BEGIN
    FOR curve IN 1 .. cardinality(map.periods) LOOP
        x := space.numbers[slots[map.curves[curve][1]] + map.curves[curve][2]];
        CONTINUE WHEN x IS NULL;
        IF map.periods[curve] IS NOT NULL THEN
            x := format('(%1$s - %2$L * floor(%1$s / %2$L))', x, map.periods[curve]);
        END IF;
        knots := map.knots[map.curves[curve][3] : map.curves[curve][4]];
        rows := '{}';  -- for missing, and then at each knot
        FOR knot IN 0 .. cardinality(knots) LOOP
            rows := array_append(rows, knn._entry_vector(entries, map.curves[curve][5] + knot * map.outputs, dims));
        END LOOP;
        segment := format('width_bucket(%s, %L::float8[]) + 1', x, knots[2 : cardinality(knots) - 1]);
        SELECT max(@vector@.vector_norm(each)) INTO max_length FROM unnest(rows) each;
        SELECT format($f$CASE WHEN %1$s IS NULL THEN %3$L::@vector@.vector ELSE (%4$L::@vector@.vector[])[%2$s] OPERATOR(@vector@.+) (
                             (%5$L::@vector@.vector[])[%2$s] OPERATOR(@vector@.*) array_fill(
                                 least(greatest((%1$s - (%6$L::float8[])[%2$s]) / (%7$L::float8[])[%2$s], 0), 1), '{%8$s}')::@vector@.vector) END$f$,
                      x, segment, rows[1], array_agg(rows[i + 1]), array_agg(rows[i + 2] OPERATOR(@vector@.-) rows[i + 1]), knots,
                      array_agg(knots[i + 1] - knots[i]), dims)
        INTO term FROM generate_series(1, cardinality(knots) - 1) i;
        RETURN NEXT;
    END LOOP;

    FOREACH feature IN ARRAY map.lookups LOOP
        CONTINUE WHEN slots[feature] IS NULL;
        SELECT jsonb_object_agg(key, place), array_agg(entry ORDER BY place), max(@vector@.vector_norm(entry)) INTO places, rows, max_length
        FROM (SELECT key, knn._entry_vector(entries, value::int, dims) AS entry, row_number() OVER () AS place
              FROM jsonb_each(map.categories) WHERE split_part(key, ':', 1) = feature::text) known;
        CONTINUE WHEN places IS NULL;
        term := format($f$coalesce((%L::@vector@.vector[])[(%L::jsonb -> concat_ws(':', %s, %s))::int], %L)$f$,
                       rows, places, feature, space.categories[slots[feature]], array_fill(0, ARRAY[dims])::@vector@.vector);
        RETURN NEXT;
    END LOOP;
END $$;

-- SQL for the bound, where a row's vector is `start` and then the terms of `space`, each after `operator`. The query is placed.
-- Each step rounds a sum that is no longer than the query, the distance and the terms together. A null start bounds nothing.
CREATE OR REPLACE FUNCTION knn._learned_bound_sql(map knn._learned_map, space knn._space, point knn._point, start text, operator text)
RETURNS text LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    dims int := space.learned -> 'dims';
    query @vector@.vector := knn._entry_vector(point.numbers, 0, dims);
BEGIN
    RETURN (SELECT format($f$(least(coalesce(@vector@.l2_distance(%s%s, %L), 0), 1e18) * %L - %L)$f$,
                          start, string_agg(format($f$ OPERATOR(@vector@.%s) (%s)$f$, operator, term), ''), query,
                          1 - knn._float32_error(dims + count(*)::int),
                          1e-18 + knn._float32_error(count(*)::int) * (sum(max_length) + @vector@.vector_norm(query)))
            FROM knn._float32_terms(map, space) HAVING count(*) > 0);
END $$;

-- For a space that leaves a few features out: the dataset's whole space with slots for just those, and its encoding and tail.
-- All are null where it is quicker to sum the others, or there is no encoding. The encoding's table is then locked.
CREATE OR REPLACE FUNCTION knn._left_out_space(space knn._space, OUT left_out knn._space, OUT encoding uuid, OUT tail text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    kept int[] := space.learned ->> 'slots';
    gaps int := cardinality(array_positions(kept, NULL));
    whole knn._space;
    current knn._encodings;
BEGIN
    IF gaps = 0 OR 2 * gaps >= cardinality(kept) AND space.vectors = '{}' OR NOT space.learned ? 'id' THEN
        RETURN;
    END IF;
    whole := knn._space_of(knn._describe(space.dataset, hold => true));
    current := knn._current_encoding((space.learned ->> 'dataset')::uuid, whole);
    IF current.is_learned AND whole.learned -> 'id' = space.learned -> 'id' AND cardinality(whole.vectors) = cardinality(space.vectors) THEN
        EXECUTE format('SELECT FROM %s WHERE false', knn._encoded_table(current.id));
        tail := quote_literal(knn._tail(current, space.relation::regclass));
    END IF;
    IF tail IS NOT NULL THEN
        whole.learned := whole.learned || jsonb_build_object('slots', ARRAY(
            SELECT CASE WHEN own IS NULL THEN slot END FROM unnest((whole.learned ->> 'slots')::int[], kept) _ (slot, own))::text);
        left_out := whole;
        encoding := current.id;
    END IF;
EXCEPTION WHEN undefined_table THEN
    NULL;  -- it has been replaced since the snapshot
END $$;

-- For a scan that has no encoding of its own: SQL for a row's vector, and a lower bound on its distance or null.
-- An encoded vector less the terms that are left out is off by rounding, so a row that may equal the query is summed afresh.
CREATE OR REPLACE FUNCTION knn._unencoded_sql(space knn._space, point knn._point) RETURNS text[]
LANGUAGE plpgsql STABLE SET extra_float_digits = 1 AS $$
DECLARE
    map knn._learned_map := knn._learned_map_of(space.learned);
    dims int := space.learned -> 'dims';
    whole record := knn._left_out_space(space);
BEGIN
    IF whole.encoding IS NULL THEN
        RETURN ARRAY[knn._learned_vector_sql(space, NULL, NULL), CASE WHEN space.vectors = '{}' THEN knn._learned_bound_sql(
            map, space, point, format($f$%L::@vector@.vector$f$, knn._entry_vector(map.origin, 0, dims)), '+') END];
    END IF;
    RETURN ARRAY[
        format('(SELECT CASE WHEN abs(_knn_rest[1] - $1[1]) > 1e-4 THEN _knn_rest ELSE %s END FROM (SELECT ARRAY('
               'SELECT _knn_all - _knn_out + _knn_origin FROM unnest(%s, %s, %L::float8[]) AS _knn_terms (_knn_all, _knn_out, _knn_origin)'
               ') OFFSET 0) AS _knn_less (_knn_rest))', knn._learned_vector_sql(space, NULL, NULL),
               knn._looked_up_sql(space, whole.encoding, whole.tail, 'learned'), knn._learned_vector_sql(whole.left_out, NULL, NULL), map.origin),
        knn._learned_bound_sql(map, whole.left_out, point, format($f$@vector@.subvector(%s, 1, %s)$f$,
                                                                  knn._looked_up_sql(space, whole.encoding, whole.tail, 'vector'), dims), '-')];
END $$;
