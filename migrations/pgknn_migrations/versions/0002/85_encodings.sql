-- Encoded vectors. An HNSW index now goes on a table of pgknn's own, and no function of a row is indexed any more.

-- A way to turn a dataset's rows into vectors whose pgvector distance bounds, or resembles, the dataset's own. The
-- vectors are in a table named after `id`. See knn._encode_point.
CREATE TABLE knn._encodings (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    dataset uuid NOT NULL REFERENCES knn._datasets (uuid) ON DELETE CASCADE,
    job bigint NOT NULL,               -- that made it
    signature bigint NOT NULL,         -- knn._encoding_signature of the space that it is for
    enums jsonb,                       -- the values of each enum that it depends on
    is_copy boolean NOT NULL,          -- false if there is no table, since the dataset's own vector column has the index
    type text NOT NULL CHECK (type IN ('vector', 'halfvec', 'bit')),  -- as which an index takes the vectors
    width int NOT NULL,
    operator text NOT NULL CHECK (operator IN ('<->', '<+>', '<=>', '<~>')),
    lossy boolean NOT NULL,            -- the distance only resembles the true one
    scale float8 NOT NULL DEFAULT 0,   -- no true distance is below the encoded one times this; 0 if nothing is known
    centers float8[],                  -- of each axis; null for a lone vector that is its own encoding
    factors float8[],
    max_component float8,
    codes bigint[],                    -- for each one-hot axis, the knn._category_code that it stands for, or null if spare
    first_spare int[],                 -- for each coded column, the one-hot axes on which its other values are hashed
    spares int[],
    is_learned boolean NOT NULL DEFAULT false,  -- the table also has each row's learned vector and g in float64, which settle distances
    cell_centers @vector@.vector[],    -- null if it has no cells
    -- The state of the table.
    in_service boolean NOT NULL DEFAULT false,
    mark text,                         -- the knn._log_mark up to which it has every write
    rows bigint NOT NULL DEFAULT 0,    -- when it was filled
    folded bigint NOT NULL DEFAULT 0,  -- rows written to it since, which lie apart from their partitions
    large_partitions text[] NOT NULL DEFAULT '{}'  -- those that are quicker to search on an index
);
CREATE UNIQUE INDEX ON knn._encodings (dataset) WHERE in_service;
ALTER TABLE knn._encodings ALTER centers SET STORAGE EXTERNAL, ALTER factors SET STORAGE EXTERNAL,
                           ALTER cell_centers SET STORAGE EXTERNAL;

-- What a search would otherwise work out from the description on each call.
CREATE TABLE knn._fast_paths (
    encoding uuid PRIMARY KEY REFERENCES knn._encodings ON DELETE CASCADE,
    revision bigint NOT NULL,          -- of the description, with its fit
    index bigint,                      -- the one in use
    brief_description jsonb NOT NULL,  -- this and the next have only what the generated function's search reads
    brief_space knn._space NOT NULL,
    number_names text[],               -- of the number features, if all are plain and the others are categories
    real_numbers int[],                -- the places among them of those that are stored as `real`
    description jsonb NOT NULL,
    space knn._space NOT NULL
) WITH (toast_tuple_target = 8160);
ALTER TABLE knn._fast_paths ALTER description SET STORAGE EXTERNAL, ALTER space SET STORAGE EXTERNAL,
                            ALTER brief_description SET STORAGE MAIN, ALTER brief_space SET STORAGE MAIN;

ALTER TABLE knn._encodings ENABLE ROW LEVEL SECURITY;
ALTER TABLE knn._fast_paths ENABLE ROW LEVEL SECURITY;
CREATE POLICY owners ON knn._encodings USING (EXISTS (SELECT FROM knn._datasets WHERE uuid = dataset));
CREATE POLICY owners ON knn._fast_paths USING (EXISTS (SELECT FROM knn._encodings WHERE id = encoding));
-- Nobody chooses an id, since it names a table and says who may read that.
GRANT SELECT, DELETE, UPDATE (in_service, mark, rows, folded, large_partitions, cell_centers),
      INSERT (dataset, job, signature, enums, is_copy, type, width, operator, lossy, scale, centers, factors, max_component,
              codes, first_spare, spares, is_learned)
ON knn._encodings TO PUBLIC;
GRANT SELECT, INSERT, DELETE, UPDATE (revision) ON knn._fast_paths TO PUBLIC;

CREATE FUNCTION knn._after_encodings_go() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
-- Only at the commit, since until then other sessions search those tables, and would wait for the lock.
CREATE CONSTRAINT TRIGGER drop_tables AFTER DELETE ON knn._encodings INITIALLY DEFERRED
FOR EACH ROW EXECUTE FUNCTION knn._after_encodings_go();

-- An index is on an encoding's table, or else on the dataset's vector column.
ALTER TABLE knn._indexes ADD encoding uuid, ADD adopted oid;  -- `adopted` is an index that the application made
GRANT INSERT (encoding, adopted) ON knn._indexes TO PUBLIC;

-- An index on a key function goes with it. Its record stays, stale, until the job that is queued here has built another.
DO $$
DECLARE
    key regprocedure;
    index regclass;
BEGIN
    FOR key IN SELECT oid FROM pg_proc WHERE pronamespace = 'knn_data'::regnamespace AND proname ~ '^_knn_hnsw_[0-9]+$' ORDER BY oid DESC LOOP
        FOR index IN SELECT DISTINCT objid FROM pg_depend JOIN pg_index ON indexrelid = objid
                     WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_proc'::regclass AND refobjid = key LOOP
            EXECUTE format('DROP INDEX %s', index);
        END LOOP;
        EXECUTE format('DROP FUNCTION %s', key);
    END LOOP;
END $$;
DELETE FROM knn._indexes WHERE form IN ('arrays', 'row') AND rows IS NULL;
WITH dropped AS (
    UPDATE knn._indexes SET encoding = gen_random_uuid() WHERE form IN ('arrays', 'row') RETURNING dataset, target_recall
)
INSERT INTO knn._jobs (dataset, kind, request)
SELECT dataset, 'index', jsonb_build_object('recall', target_recall, 'automatic', true) FROM dropped
WHERE NOT EXISTS (SELECT FROM knn._jobs j WHERE j.dataset = dropped.dataset AND kind = 'index' AND status = 'queued');

-- An index on a vector column goes on serving.
INSERT INTO knn._encodings (dataset, job, signature, is_copy, type, width, operator, lossy, in_service)
SELECT dataset, job, signature, false, type, width, operator, lossy, true FROM knn._indexes WHERE encoding IS NULL AND accurate;

DROP FUNCTION IF EXISTS
    knn._mark_incomplete, knn._create_key_functions, knn._enum_features, knn._key_code(text), knn._key_code(float8), knn._key_constants,
    knn._key_constants_in_restore, knn._key_constants_or_note, knn._key_folded, knn._key_hashed, knn._key_numbers,
    knn._key_one_hot, knn._key_vector, knn._stop_index_build;
DROP TABLE knn._keys, knn._incomplete;
ALTER TABLE knn._indexes DROP form, DROP plain, DROP known, DROP enums;
