-- The exact search on encoded vectors. They only narrow the scan: the dataset's table settles distances, ties and filters.

-- SQL for the `ids` of the `size` nearest encoded rows that are not in the `tail`, and their `distances`. `last` is the
-- distance at which that list was cut, and null if it holds every row. The arguments are SQL. Adding 0 rules out the index.
CREATE OR REPLACE FUNCTION knn._shortlist_sql(encoding knn._encodings, space knn._space, query text, partition_key text, voting text,
                                              size text, tail text) RETURNS text LANGUAGE sql STABLE
RETURN format($f$
    SELECT array_agg(id) FILTER (WHERE id <> ALL (%7$s)) AS ids, array_agg(distance) FILTER (WHERE id <> ALL (%7$s)) AS distances,
           CASE WHEN count(*) = %6$s THEN max(distance) END AS last
    FROM (SELECT id, (vector OPERATOR(@vector@.%2$s) %3$s) + 0 AS distance FROM %1$s
          WHERE %4$s AND (has_target OR NOT %5$s) ORDER BY 2 LIMIT %6$s) AS shortlist$f$,
    knn._encoded_table(encoding.id), replace(encoding.operator, '<~>', '<+>'), query,
    CASE WHEN space.partition_column IS NULL THEN 'true' ELSE 'partition = ' || partition_key END, voting, size, tail);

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
        EXECUTE knn._shortlist_sql(encoding, space, '$1', '$2', '$3', '$4', '$5')
        INTO shortlist USING query, point.partition_key, options.voting, size, options.tail;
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
