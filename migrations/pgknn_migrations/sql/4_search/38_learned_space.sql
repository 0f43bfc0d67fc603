-- Searching under a learned metric. A search first *places* its query and its space: a point's numbers become its learned
-- vector, and the space's numbers become SQL for a stored row's, and for any lower bound on its distance. All that follows
-- treats that as any other distance.

-- SQL for a column of a stored row in an encoded table. It is null for a row in the `tail`, which is SQL.
CREATE OR REPLACE FUNCTION knn._looked_up_sql(space knn._space, encoding uuid, tail text, column_name text) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN format('(SELECT _knn_%s FROM %s AS _knn_encoded (_knn_vector, _knn_has_target, _knn_id, _knn_partition, _knn_learned, '
                  '_knn_cell, _knn_radius) WHERE _knn_id = %s::text COLLATE "C" AND _knn_id <> ALL (%s))', column_name, knn._encoded_table(encoding), knn._id_sql(space.id), tail);
END $$;

-- SQL for a stored row's learned vector. With an encoding it is looked up there, unless the row is in the `tail`, which is SQL.
CREATE OR REPLACE FUNCTION knn._learned_vector_sql(space knn._space, encoding uuid, tail text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    computed text := format('knn._learned_vector((SELECT knn._learned_map_of(%L)), %L, %s)', space.learned - '{slots,vectors}'::text[],
                            space.learned ->> 'slots', knn._point_sql(space, space.numbers));
BEGIN
    IF space.learned ? 'vectors' THEN  -- those of all the rows that will be asked for, by id
        RETURN format('(%L::jsonb ->> %s::text)::float8[]', space.learned -> 'vectors', knn._id_sql(space.id));
    ELSIF encoding IS NULL THEN
        RETURN computed;
    END IF;
    RETURN format('coalesce(%s, %s)', knn._looked_up_sql(space, encoding, tail, 'learned'), computed);
END $$;

CREATE OR REPLACE FUNCTION knn._placed_point(space knn._space, point knn._point) RETURNS knn._point LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN ROW(knn._learned_vector(knn._learned_map_of(space.learned), (space.learned ->> 'slots')::int[],
                                   point.numbers, point.vectors, point.categories),
               '{}'::@vector@.vector[], '{}'::text[], point.partition_key);
END $$;

-- The space with `vector_sql` for a row's axes.
CREATE OR REPLACE FUNCTION knn._placed_space(space knn._space, vector_sql text) RETURNS knn._space LANGUAGE plpgsql STABLE AS $$
BEGIN
    space.numbers := ARRAY[vector_sql];
    space.vectors := '{}';
    space.categories := '{}';
    space.dims := '{}';
    space.rows := least(space.rows, 4000);  -- more would have the scan prune by single axes
    RETURN space;
END $$;

-- In a placed space, SQL for a row's distance. An ordinary sum of squares raises where one underflows.
CREATE OR REPLACE FUNCTION knn._learned_distance_sql(space knn._space, overflow_safe boolean) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    dims int := space.learned -> 'dims';
BEGIN
    IF overflow_safe THEN
        RETURN format('knn._safe_distance(''minkowski'', 2, (%s)[:%s], $1, NULL, %L)', space.numbers[1], dims, array_fill(1, ARRAY[dims]));
    END IF;
    RETURN format('(SELECT sqrt(%s) FROM (SELECT %s OFFSET 0) AS _knn_placed (_knn_axes))',
                  (SELECT string_agg(format('(_knn_axes[%1$s] - $1[%1$s]) ^ 2', d), ' + ') FROM generate_series(1, dims) d), space.numbers[1]);
END $$;

-- In a placed space, SQL for the target with which a row votes in a regression: y - g(row) + g(query), if the metric adjusts.
CREATE OR REPLACE FUNCTION knn._adjusted_sql(space knn._space, target_sql text) RETURNS text LANGUAGE sql STABLE
RETURN CASE WHEN space.learned -> 'adjusts' = 'true'
            THEN format('(%s::float8 + ($1[%s] - (%s)[%2$s]))', target_sql, (space.learned -> 'dims')::int + 1, space.numbers[1])
            ELSE target_sql END;

-- Places a whole search. Any other metric leaves it as it is.
CREATE OR REPLACE FUNCTION knn._place(INOUT space knn._space, INOUT point knn._point, INOUT options knn._search_options)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    formulas text[];
BEGIN
    IF space.metric <> 'learned' THEN
        RETURN;
    END IF;
    point := knn._placed_point(space, point);
    -- A bound spells the metric out, and under SECURITY DEFINER an error's context would show that to the caller.
    IF (options.tail IS NULL OR knn._is_long_tail(space, options.tail)) AND NOT space.learned ? 'vectors'
       AND space.rows > 2 * coalesce(options.k, 0) + 50 AND current_user = knn._session_role() THEN
        formulas := knn._unencoded_sql(space, point);
    END IF;
    space := knn._placed_space(space, CASE
        WHEN options.tail IS NOT NULL THEN knn._learned_vector_sql(space, (options.encoding).id, quote_literal(options.tail))
        ELSE coalesce(formulas[1], knn._learned_vector_sql(space, NULL, NULL)) END);
    space.numbers[2] := formulas[2];
    IF options.averages THEN
        options.target_sql := knn._adjusted_sql(space, options.target_sql);
    END IF;
END $$;
