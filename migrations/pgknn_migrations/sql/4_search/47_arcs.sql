-- In a space that is one circle or sphere, searches go by chords. What callers give and get are arcs.

CREATE OR REPLACE FUNCTION knn._as_arcs(neighbors knn._candidate_row[], radius float8) RETURNS knn._candidate_row[]
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    neighbor knn._candidate_row;
BEGIN
    FOR i IN 1 .. cardinality(neighbors) LOOP
        neighbor := neighbors[i];
        neighbor.distance := knn._arc(neighbor.distance, radius);
        neighbors[i] := neighbor;
    END LOOP;
    RETURN neighbors;
END $$;
