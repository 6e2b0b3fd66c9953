package lakehouse;

import com.globalmentor.apache.hadoop.fs.BareLocalFileSystem;
import com.globalmentor.apache.hadoop.fs.NakedLocalFileSystem;
import java.io.File;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.channels.FileChannel;
import java.nio.file.OpenOption;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.fs.permission.FsPermission;

/** Hadoop's local files, each of which is on the disk with its name by the time that it is closed. */
public class DurableFiles extends BareLocalFileSystem {
    public DurableFiles() {
        super(new Disk());
    }

    static void syncFolderOf(File file) throws IOException {
        FileChannel folder = FileChannel.open(file.getAbsoluteFile().getParentFile().toPath(), new OpenOption[0]);
        try {
            folder.force(true);
        } finally {
            folder.close();
        }
    }

    public static class Disk extends NakedLocalFileSystem {
        protected OutputStream createOutputStreamWithMode(Path path, boolean append, FsPermission permission)
                throws IOException {
            return new Stream(pathToFile(path), append);
        }

        protected boolean mkOneDirWithMode(Path path, File folder, FsPermission permission) throws IOException {
            boolean isNew = super.mkOneDirWithMode(path, folder, permission);
            if (isNew) {
                syncFolderOf(folder);
            }
            return isNew;
        }
    }

    static class Stream extends FileOutputStream {
        private final File file;

        Stream(File file, boolean append) throws IOException {
            super(file, append);
            this.file = file;
        }

        public void close() throws IOException {
            try {
                if (getFD().valid()) {
                    getFD().sync();
                    syncFolderOf(file);
                }
            } finally {
                super.close();
            }
        }
    }
}
