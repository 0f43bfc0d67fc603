-- The exact search on encoded vectors. They only narrow the scan: the dataset's table settles distances, ties and filters.

-- SQL for the `ids` of the `size` nearest encoded rows that are not in the `tail`, and their `distances`. `last` is the
-- distance at which that list was cut, and null if it holds every row. The arguments are SQL. Adding 0 rules out the index.
--
-- Sorting a row costs as much as measuring it. So the `size` nearest of a few rows give a `cutoff` first, beyond which none is sorted.
-- Those few are the nearest cells' rows, or else the table's first, which are in no order. `margin` allows for rounding.
CREATE OR REPLACE FUNCTION knn._shortlist_sql(encoding knn._encodings, space knn._space, query text, partition_key text, voting text,
                                              size text, tail text, centers text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    distance text := knn._encoded_distance_sql(encoding, 'vector', query);
    rows text := format('%s WHERE (has_target OR NOT %s)', knn._encoded_table(encoding.id), voting);
    cutoff text := format('coalesce((SELECT %s + 0 FROM (%%s) AS few ORDER BY 1 OFFSET %s - 1 LIMIT 1), ''Infinity'')', distance, size);
    margin text := format('%L::float8', 1 + 8 * knn._float32_error(encoding.width));
    first_steps text;
BEGIN
    IF space.partition_column IS NOT NULL THEN
        rows := format('%s AND partition = %s', rows, partition_key);
    ELSIF encoding.cell_centers IS NOT NULL THEN
        first_steps := format('WITH cells (number, gap) AS MATERIALIZED (SELECT number::int, %s FROM unnest(%s) WITH ORDINALITY AS _ (center, number) '
                              'ORDER BY 2), cutoff (cutoff) AS MATERIALIZED (SELECT %s)', knn._encoded_distance_sql(encoding, 'center', query), centers,
            format(cutoff, format('SELECT vector FROM cells, LATERAL (SELECT vector FROM %s AND cell = number OFFSET 0) AS members LIMIT 16 * %s', rows, size)));
        rows := format($f$
            (SELECT number, gap / %3$s - cutoff * %3$s - 1e-18, (gap + cutoff) * %3$s + 1e-18, cutoff FROM cells, cutoff
             WHERE gap <= ((SELECT gap FROM cells LIMIT 1) + 2 * cutoff) * %3$s + 1e-18 OFFSET 0) AS near (number, low, high, cutoff),
            LATERAL (SELECT id, vector FROM %1$s AND cell = number AND radius BETWEEN low AND high AND %2$s <= cutoff OFFSET 0) AS members$f$,
            rows, distance, margin);
    ELSIF encoding.rows >= 256 THEN
        cutoff := format(cutoff, format('SELECT vector FROM %s LIMIT sqrt(%s * %s::float8)::int', rows, size, 2 ^ floor(log(2, encoding.rows))));
        rows := format('%s AND %s <= %s', rows, distance, cutoff);
    END IF;
    RETURN format($f$%1$s
        SELECT array_agg(id) FILTER (WHERE id <> ALL (%5$s)) AS ids, array_agg(distance) FILTER (WHERE id <> ALL (%5$s)) AS distances,
               (array_agg(distance))[%4$s] AS last
        FROM (SELECT id, %2$s + 0 AS distance FROM %3$s ORDER BY 2 LIMIT %4$s) AS shortlist$f$, first_steps, distance, rows, size, tail);
END $$;

-- Rows past the k-th leave room for ties, and for those in the tail.
CREATE OR REPLACE FUNCTION knn._shortlist_size(k int) RETURNS int LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN k + k / 2 + 24;

-- The exact search among the rows with these ids, which the primary key finds.
CREATE OR REPLACE FUNCTION knn._search_among(space knn._space, point knn._point, options knn._search_options, ids text[])
RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE AS $$
BEGIN
    options.predicate := format('%s AND %s', options.predicate, knn._id_test(space.relation::regclass, space.id, quote_literal(ids)));
    space.rows := least(cardinality(ids), 4000);  -- too few to sample
    RETURN knn._exact_search(space, point, options);
END $$;

-- The neighbours among a shortlist and the tail, if no other row can be one, or else among all the rows of the query's
-- partition. Null if the plain scan must answer. Only that can use the table's own indexes for a filter.
CREATE OR REPLACE FUNCTION knn._encoded_search(space knn._space, point knn._point, options knn._search_options, has_filter boolean)
RETURNS knn._candidate_row[] LANGUAGE plpgsql STABLE AS $$
DECLARE
    encoding knn._encodings := options.encoding;
    sizes int[] := ARRAY[CASE WHEN encoding.scale > 0 AND options.radius IS NULL THEN knn._shortlist_size(options.k)
                              * CASE WHEN NOT has_filter THEN 1 WHEN encoding.is_learned THEN 6 END END,  -- its scan is slow
                         CASE WHEN space.partition_column IS NOT NULL THEN least(greatest(encoding.rows / 20, 1000), 20000) END];
    query @vector@.vector;
    size int;
    shortlist record;
    neighbors knn._candidate_row[];
BEGIN
    FOREACH size IN ARRAY array_remove(sizes, NULL) LOOP
        query := knn._encode_point(encoding, point);
        EXECUTE knn._shortlist_sql(encoding, space, '$1', '$2', '$3', '$4', '$5', '$6')
        INTO shortlist USING query, point.partition_key, options.voting, size, options.tail, encoding.cell_centers;
        CONTINUE WHEN shortlist.last IS NOT NULL AND size IS DISTINCT FROM sizes[1];
        neighbors := knn._search_among(space, point, options, shortlist.ids || options.tail);
        IF shortlist.last IS NULL OR (SELECT sum(count) >= options.k AND knn._lookahead(max(distance))
                                             < knn._least_distance(encoding, shortlist.last, knn._rounding_slack(encoding, query))
                                      FROM unnest(neighbors)) THEN
            RETURN neighbors;
        END IF;
    END LOOP;
    RETURN NULL;
END $$;
