-- Cells: clusters of an encoding's vectors, by which an exact search skips most rows of a table that has few dimensions in effect.
--
-- Each row has the `cell` of its nearest centre, and its `radius`, which is its distance from that. By the triangle inequality a row
-- within r of a query has a radius within r of the query's distance from its centre, and that is within 2r of the nearest centre's.

-- SQL for the encoded distance between two vectors.
CREATE OR REPLACE FUNCTION knn._encoded_distance_sql(encoding knn._encodings, a text, b text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE
RETURN '(' || a || $f$ OPERATOR(@vector@.$f$ || replace(encoding.operator, '<~>', '<+>') || ') ' || b || ')';

-- SQL for the `cell` and `radius` of a vector, given SQL for it and for the centres.
CREATE OR REPLACE FUNCTION knn._cell_sql(encoding knn._encodings, vector text, centers text) RETURNS text LANGUAGE sql STABLE
RETURN format('(SELECT cell::int, %s AS radius FROM unnest(%s) WITH ORDINALITY AS _ (center, cell) ORDER BY 2 LIMIT 1)',
              knn._encoded_distance_sql(encoding, 'center', vector), centers);

-- Centres by two rounds of k-means on a sample. Null if a search would read over a third of the rows, which a scan does as quickly.
CREATE OR REPLACE FUNCTION knn._cell_centers(encoding knn._encodings, sample @vector@.vector[], cells int) RETURNS @vector@.vector[]
LANGUAGE plpgsql STABLE AS $$
DECLARE
    assigned text := 'SELECT vector, cell, radius FROM unnest($1) AS vector, LATERAL ' || knn._cell_sql(encoding, 'vector', '$2') || ' AS nearest';
    centers @vector@.vector[] := sample[:cells];
    share float8;
BEGIN
    FOR round IN 1 .. 2 LOOP
        EXECUTE format('SELECT ARRAY(SELECT @vector@.avg(vector) FROM (%s) AS assigned GROUP BY cell)', assigned) INTO centers USING sample, centers;
    END LOOP;
    -- A sampled row's nearest other one is about as far as its last neighbour among all the rows.
    EXECUTE format($query$
        WITH assigned AS MATERIALIZED (SELECT vector, $2[cell] AS center, radius FROM (%s) AS assigned),
        queries AS MATERIALIZED (SELECT query, (SELECT %s FROM assigned ORDER BY 1 OFFSET 1 LIMIT 1) AS cutoff FROM unnest($3) AS query)
        SELECT avg((abs(%s - radius) <= cutoff)::int) FROM queries, assigned
        $query$, assigned, knn._encoded_distance_sql(encoding, 'vector', 'query'), knn._encoded_distance_sql(encoding, 'center', 'query'))
    INTO share USING sample, centers, sample[cardinality(sample) - 15:];
    RETURN CASE WHEN share < 0.33 THEN centers END;
END $$;
