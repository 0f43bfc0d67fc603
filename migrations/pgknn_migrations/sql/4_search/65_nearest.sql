-- Choosing among the searches for one point.

-- The neighbours of a point, within its partition: from the index, the encoded vectors or the plain scan, whichever is
-- the first that can answer.
CREATE OR REPLACE FUNCTION knn._nearest(space knn._space, point knn._point, options knn._search_options, index knn._indexes,
                             OUT neighbors knn._candidate_row[], OUT exact boolean)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    has_filter boolean := options.has_filter;
    placed record;
BEGIN
    IF space.partition_column IS NOT NULL THEN
        options.predicate := format('%s AND %s', knn._in_partitions_sql(space.relation, space.partition_column, ARRAY[point.partition_key]),
                                    options.predicate);
        options.has_filter := true;
        space.rows := least(space.rows, 1000);  -- a sample of the whole table would cost more than it prunes
        IF options.private_fit IS NOT NULL THEN
            SELECT knn._private_search(space, point, options), true INTO neighbors, exact;
            RETURN;
        END IF;
    END IF;
    IF array_position(point.numbers, NULL) IS NOT NULL THEN
        point := knn._filled_point(space, point);
    END IF;
    IF space.radius IS NOT NULL THEN
        options.radius := knn._chord(options.radius, space.radius);
    END IF;
    placed := knn._place(space, point, options);
    BEGIN
        IF index.id IS NOT NULL AND options.radius IS NULL AND knn._suits_index(options.encoding, placed.point) THEN
            neighbors := knn._index_search(placed.space, placed.point, placed.options, index);
        END IF;
        exact := neighbors IS NULL;
        IF exact AND options.tail IS NOT NULL THEN
            neighbors := knn._encoded_search(placed.space, placed.point, placed.options, has_filter);
            IF neighbors IS NULL AND space.metric = 'learned' THEN  -- its scan reads the encoding too
                neighbors := knn._exact_search(placed.space, placed.point, placed.options);
            END IF;
        END IF;
    EXCEPTION WHEN numeric_value_out_of_range OR undefined_table THEN  -- the encoding may have been replaced since the snapshot
        exact := true;
        options.tail := NULL;
        placed := knn._place(space, point, options);
    END;
    IF neighbors IS NULL THEN
        neighbors := knn._exact_search(placed.space, placed.point, placed.options);
    END IF;
    neighbors := coalesce(knn._as_arcs(neighbors, space.radius), neighbors);
END $$;
